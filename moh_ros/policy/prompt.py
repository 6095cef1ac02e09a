"""From an instruction to tokens. Needs no torch, so that a launcher can check a task before anything starts."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moh_ros.errors import MohError, UnknownNameError
from moh_ros.policy.manifest import Manifest, TaskPrompt

MAX_CHARACTERS = 10_000
# A joint at its stop often sits right on the first bin's edge, and rounding must not put it below.
BIN_SLACK = 1e-5


def canonical(instruction: str) -> str:
    """The form under which a closed list of instructions is matched: no case, spacing or final stop."""
    return " ".join(instruction.replace("_", " ").casefold().split()).rstrip(".")


def read_tokenizer(path: Path | None) -> Any:
    from sentencepiece import SentencePieceProcessor

    try:
        return SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError) as error:
        raise MohError(f"{path} is no SentencePiece tokenizer: {error}") from None


class PromptTokenizer:
    def __init__(self, manifest: Manifest, tokenizer: Path | None = None) -> None:
        self._prompt, self._limit = manifest.prompt, manifest.model.max_prompt_tokens
        self._state_dims = manifest.state.dims
        if isinstance(self._prompt, TaskPrompt):
            self._known = {canonical(text): token for token, text in enumerate(self._prompt.instructions)}
            return
        self._pieces = read_tokenizer(tokenizer)
        if self._pieces.vocab_size() > manifest.model.vocabulary:
            raise MohError(
                f"{tokenizer} has {self._pieces.vocab_size()} pieces, but the model has {manifest.model.vocabulary}"
            )

    def tokens(self, instruction: str, state: NDArray[np.floating]) -> list[int]:
        """The prompt for an instruction and a normalised, unpadded state."""
        if not isinstance(instruction, str) or len(instruction) > MAX_CHARACTERS:
            raise MohError(f"the task must be a text of at most {MAX_CHARACTERS} characters")
        if isinstance(self._prompt, TaskPrompt):
            if canonical(instruction) not in self._known:
                raise UnknownNameError("task", instruction, map(repr, self._prompt.instructions))
            return [self._known[canonical(instruction)]]
        text = instruction.strip().replace("_", " ").replace("\n", " ")
        if not text:
            raise MohError("the task is empty")
        if self._prompt.with_state:
            levels = np.floor(128 * (state + 1) + BIN_SLACK).clip(-1, 255).astype(int).tolist()
            bins = " ".join(map(str, levels + [128] * (self._prompt.state_entries - len(levels))))
            tokens = self._pieces.encode(f"Task: {text}, State: {bins};\nAction: ", add_bos=True)
        elif self._prompt.verbatim:
            tokens = self._pieces.encode(instruction.removesuffix("\n") + "\n", add_bos=True)
        else:
            tokens = self._pieces.encode(text, add_bos=True) + self._pieces.encode("\n")
        if len(tokens) > self._limit:
            raise MohError(f"the prompt for {text[:40]!r} has {len(tokens)} tokens; the model takes {self._limit}")
        return tokens

    def check(self, instruction: str) -> None:
        """Refuses an instruction that the model cannot take. Three-digit bins make the longest prompt."""
        self.tokens(instruction, np.ones(self._state_dims))
