import pytest

from moh_ros import MohError, tasks
from moh_ros.tasks import instruction, task_key


def test_a_key_and_its_text_name_each_other():
    assert instruction("pour_milk") == "pour the milk"
    assert task_key(" Pour the milk") == task_key("pour_milk") == "pour_milk"


def test_free_text_stays_as_it_is():
    assert instruction("fold the towel") == task_key("fold the towel") == "fold the towel"


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(text):
        (path := tmp_path / "tasks.yaml").write_bytes(text.encode())
        monkeypatch.setattr(tasks, "shipped", lambda _: path)
        return tasks.instructions.__wrapped__()

    return read


def test_an_edited_file_keeps_its_text(read):
    assert read("\ufeff1: 007\r\nno: true\r\n") == {"1": "007", "no": "true"}
    assert read("# None yet.") == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: x\na: y", "duplicate key"),
        ("a: note: lift", "line 1"),
        ("a: [lift]", "quotes"),
        ("- a", "key: instruction"),
    ],
)
def test_a_mistake_in_the_file_is_named(read, text, cause):
    with pytest.raises(MohError, match=f"(?s)tasks.yaml: .*{cause}"):
        read(text)
