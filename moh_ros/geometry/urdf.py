"""Reads URDFs and SRDFs, finds the files that they name, and joins several arms into one tree."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from moh_ros.errors import MohError
from moh_ros.geometry.sections import UrdfSource
from moh_ros.resources import shipped

ROOT = "moh_root"  # The link in which each URDF's own root is placed.
MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Urdf:
    """A `<robot>` with only links and joints, under their prefixed names, and the link pairs that may touch."""

    tree: Element
    ignored: frozenset[frozenset[str]]
    origin: str  # The files and topics, for messages.


def find_file(uri: str, beside: Path | None = None) -> Path:
    """The path of a `package://` or `file://` URI, or of a plain path, which may not exist.

    A package is looked for in the ROS environment, and among the folders above the file `beside`.
    """
    if not uri.startswith("package://"):
        return (beside.parent if beside else Path()) / Path(uri.removeprefix("file://")).expanduser()
    package, _, relative = uri.removeprefix("package://").partition("/")
    if package == "moh_ros":
        return shipped(relative)
    folders = [Path(prefix, "share") for prefix in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if prefix]
    folders += [Path(folder) for folder in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if folder]
    paths = (folder / package / relative for folder in [*folders, *(beside.parents if beside else ())])
    return next(filter(Path.exists, paths), Path(uri))


def read_text(uri: str) -> str:
    """The text of a URDF or SRDF file."""
    path = find_file(uri)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise MohError(f"description: {uri} is over {MAX_BYTES >> 20} MiB")
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise MohError(f"description: cannot read {uri}: {getattr(error, 'strerror', error)}") from None


def parse_xml(text: str, origin: str) -> Element:
    """The `<robot>` of a URDF or SRDF. Refuses a xacro that has not been expanded."""
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise MohError(f"{origin} is not XML: {error}") from None
    if root.tag != "robot":
        raise MohError(f"{origin} is no URDF or SRDF: it begins with <{root.tag}>, not <robot>")
    if any("xacro" in element.tag for element in root.iter()):
        raise MohError(f"{origin} is a xacro; expand it with `xacro FILE > FILE.urdf`")
    return root


def read_urdf(sources: Sequence[UrdfSource], published: Mapping[str, str]) -> Urdf:
    """Join the `sources`, each of which is a file or has its topic's text in `published`."""
    tree, ignored = Element("robot", name="robot"), set[frozenset[str]]()
    SubElement(tree, "link", name=ROOT)
    for index, source in enumerate(sources):
        origin = source.urdf or source.topic
        part = parse_xml(read_text(source.urdf) if source.urdf else published[source.topic], origin)
        links, joints = part.findall("link"), part.findall("joint")
        for element in [*links, *joints]:
            element.set("name", source.prefix + element.get("name", ""))
        for tag, key in ("parent", "link"), ("child", "link"), ("mimic", "joint"):
            for element in part.findall(f"joint/{tag}"):
                element.set(key, source.prefix + element.get(key, ""))
        for link in links:
            link[:] = [child for child in link if child.tag in ("collision", "collision_checking")]
        for mesh in part.findall("link/collision/geometry/mesh"):
            path = find_file(mesh.get("filename", ""), find_file(source.urdf) if source.urdf else None)
            if path.is_file():
                mesh.set("filename", str(path.absolute()))
        children = {child.get("link") for child in part.findall("joint/child")}
        roots = [link.attrib["name"] for link in links if link.get("name") not in children]
        if len(roots) != 1:
            raise MohError(f"{origin} should have one link without a parent, but has: {', '.join(roots) or 'none'}")
        if taken := {link.get("name") for link in links} & {link.get("name") for link in tree.findall("link")}:
            raise MohError(f"description: two URDFs have the link {min(map(str, taken))}; give each its own prefix")
        mount = SubElement(tree, "joint", name=f"{ROOT}_{index}", type="fixed")
        SubElement(mount, "origin", xyz=" ".join(map(str, source.xyz)), rpy=" ".join(map(str, source.rpy)))
        SubElement(mount, "parent", link=ROOT)
        SubElement(mount, "child", link=roots[0])
        tree.extend([*links, *joints])
        ignored |= _disabled_pairs(source, published)
    return Urdf(tree, frozenset(ignored), " and ".join(source.urdf or source.topic for source in sources))


def _disabled_pairs(source: UrdfSource, published: Mapping[str, str]) -> set[frozenset[str]]:
    text = read_text(source.srdf) if source.srdf else published.get(source.srdf_topic)
    pairs = parse_xml(text, source.srdf or source.srdf_topic).findall("disable_collisions") if text else []
    return {frozenset(source.prefix + pair.get(key, "") for key in ("link1", "link2")) for pair in pairs}
