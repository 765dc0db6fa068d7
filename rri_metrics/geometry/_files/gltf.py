"""glTF 2.0, as JSON or as GLB: the default scene, as it stands before any animation."""

import json
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rri_metrics._extras import needs_extra
from rri_metrics.geometry._arrays import FaceArray, PointArray
from rri_metrics.geometry._files.accessors import Accessors, GltfObject
from rri_metrics.geometry._files.parts import Part, check_size, cut_strips, no_faces
from rri_metrics.geometry._mesh import check_indices

with needs_extra("geometry"):
    from scipy.spatial.transform import Rotation

INSTANCING = "EXT_mesh_gpu_instancing"
MATERIALS = (
    *("anisotropy", "clearcoat", "diffuse_transmission", "dispersion", "emissive_strength", "ior"),
    *("iridescence", "pbrSpecularGlossiness", "sheen", "specular", "transmission", "unlit"),
    *("common", "variants", "volume"),
)
# Extensions that move no vertex and hide no face.
HARMLESS = {
    *(f"KHR_materials_{name}" for name in MATERIALS),
    *("KHR_texture_basisu", "KHR_texture_transform", "EXT_texture_avif", "EXT_texture_webp"),
    *("MSFT_texture_dds", "KHR_lights_punctual", "EXT_lights_ies", "EXT_lights_image_based"),
    *("KHR_animation_pointer", "KHR_techniques_webgl", "KHR_xmp_json_ld"),
}
POINTS, TRIANGLES, STRIP, FAN = 0, 4, 5, 6  # a primitive's modes; the others are lines
MOST_ITEMS = 50_000_000  # vertices or triangles: instances let a small file claim any number


def read_binary(data: bytes) -> list[Part]:
    if not data.startswith(b"glTF"):
        raise ValueError("it does not start with `glTF`.")
    version, size, text_size = (int.from_bytes(data[at : at + 4], "little") for at in (4, 8, 12))
    check_size(min(len(data), max(size, 20)), max(size, 20), "bytes")
    if version != 2:
        raise ValueError(f"expected glTF 2, got version {version}.")
    # Each chunk follows eight bytes with its size and type.
    return read(data[20 : 20 + text_size], data[28 + text_size : size])


def read(text: bytes, binary_chunk: bytes = b"") -> list[Part]:
    try:
        document = json.loads(text)
    except ValueError as error:
        raise ValueError(f"its JSON is cut or damaged ({error}).") from None
    if not (version := str(document.get("asset", {}).get("version", "2.0"))).startswith("2."):
        raise ValueError(f"expected glTF 2, got version {version:.20}.")
    if unknown := set(document.get("extensionsRequired", ())) - HARMLESS - {INSTANCING}:
        raise ValueError(
            f"it requires {', '.join(sorted(unknown))}, which may change its geometry. Save it "
            "uncompressed, without that extension."
        )
    nodes = document.get("nodes", [])
    listed = everything = range(len(nodes))
    if scenes := document.get("scenes"):
        listed = scenes[document.get("scene", 0)].get("nodes", [])
    transforms = dict(_descend(nodes, listed))
    shown = [index for index in transforms if "mesh" in nodes[index]]
    if "skins" in document:  # Joints may lie outside the scene.
        transforms = dict(_descend(nodes, everything)) | transforms
    if document.get("meshes") and not shown:
        raise ValueError("its default scene shows none of its meshes.")
    _check_unfolded_size(document, [nodes[index] for index in shown])
    accessors = Accessors(document, binary_chunk)
    parts = [part for index in shown for part in _parts(document, accessors, transforms, index)]
    if not parts and any(document["meshes"][nodes[index]["mesh"]]["primitives"] for index in shown):
        raise ValueError("its meshes hold neither faces nor points, at most lines.")
    return parts


def _descend(nodes: list[GltfObject], listed: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
    """The listed nodes and all below them, each once, with their transforms to the world."""
    children = {child for index in listed for child in nodes[index].get("children", ())}
    roots = [index for index in listed if index not in children]
    pending, seen = [(root, np.eye(4)) for root in reversed(roots)], set()
    while pending:
        index, above = pending.pop()
        if index in seen:
            raise ValueError(
                f"expected its nodes to form trees, but node {index} is in two places."
            )
        seen.add(index)
        node = nodes[index]
        if "matrix" in node:
            transform = above @ np.reshape(node["matrix"], (4, 4)).T
        else:
            transform = above @ _matrices(*map(node.get, ("translation", "rotation", "scale")))[0]
        yield index, transform
        pending += [(child, transform) for child in reversed(node.get("children", ()))]
    if cut_off := set(listed) - seen:
        raise ValueError(f"expected its nodes to form trees, but node {min(cut_off)} has no root.")


def _matrices(translation: object, rotation: object, scale: object) -> np.ndarray:
    """`[count, 4, 4]` that scale, rotate and then translate. Each may be None, one, or `count`."""
    linear = np.eye(3)[None]
    if rotation is not None:
        quaternions = np.array(rotation, float).reshape(-1, 4)
        quaternions[~quaternions.any(axis=1), 3] = 1  # Four zeros turn nothing.
        linear = Rotation.from_quat(quaternions).as_matrix()
    if scale is not None:
        linear = linear * np.array(scale, float).reshape(-1, 1, 3)
    shift = np.array((0, 0, 0) if translation is None else translation, float).reshape(-1, 3)
    matrices = np.tile(np.eye(4), (max(len(linear), len(shift)), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = linear, shift
    return matrices


def _instancing(node: GltfObject) -> dict[str, int]:
    """The accessors that place the node's instances."""
    return dict(node.get("extensions", {}).get(INSTANCING, {}).get("attributes", {}))


def _primitives(mesh: GltfObject) -> list[GltfObject]:
    """Those that hold points or faces."""
    modes = (POINTS, TRIANGLES, STRIP, FAN)
    return [
        primitive
        for primitive in mesh["primitives"]
        if "POSITION" in primitive["attributes"] and primitive.get("mode", TRIANGLES) in modes
    ]


def _check_unfolded_size(document: GltfObject, nodes: list[GltfObject]) -> None:
    counts = [accessor["count"] for accessor in document.get("accessors", ())]
    total = 0
    for node in nodes:
        copies = max((counts[index] for index in _instancing(node).values()), default=1)
        for primitive in _primitives(document["meshes"][node["mesh"]]):
            vertices = counts[primitive["attributes"]["POSITION"]]
            corners = counts[primitive["indices"]] if "indices" in primitive else vertices
            faces = corners // 3 if primitive.get("mode", TRIANGLES) == TRIANGLES else corners
            total += copies * max(vertices, faces, 1)
    if (most := max([total, *(count // 3 for count in counts)])) > MOST_ITEMS:
        raise ValueError(f"expected at most {MOST_ITEMS:,} vertices or triangles, got {most:,}.")


def _parts(
    document: GltfObject, accessors: Accessors, transforms: dict[int, np.ndarray], index: int
) -> Iterator[Part]:
    """Each primitive of a node: morphed, skinned, and then placed once for each instance."""
    node = document["nodes"][index]
    mesh = document["meshes"][node["mesh"]]
    placing = {name: accessors[own] for name, own in _instancing(node).items()}
    instances = _matrices(*map(placing.get, ("TRANSLATION", "ROTATION", "SCALE")))
    for primitive in _primitives(mesh):
        attributes = primitive["attributes"]
        if not {"bufferView", "sparse"} & document["accessors"][attributes["POSITION"]].keys():
            holder = ", ".join(primitive.get("extensions", ())) or "no buffer"
            raise ValueError(f"its positions are in {holder}. Save it uncompressed.")
        vertices = accessors[attributes["POSITION"]].astype(float)
        weights = node.get("weights", mesh.get("weights", ()))
        for weight, target in zip(weights, primitive.get("targets", ()), strict=False):
            if weight and "POSITION" in target:
                vertices += weight * accessors[target["POSITION"]].astype(float)
        placements = transforms[index] @ instances
        if "skin" in node and "JOINTS_0" in attributes:
            skin = document["skins"][node["skin"]]
            joints = np.stack([transforms[joint] for joint in skin["joints"]])
            if "inverseBindMatrices" in skin:
                binds = accessors[skin["inverseBindMatrices"]][: len(joints)]
                joints = joints @ binds.reshape(-1, 4, 4).transpose(0, 2, 1)
            # The joints lead to the world, so the node's own transform does not count.
            vertices, placements = _skinned(vertices, joints, attributes, accessors), instances
        faces = partial(_faces, primitive, accessors, vertices, placements)
        yield Part(_placed(vertices, placements), faces)


def _skinned(
    vertices: PointArray, joints: np.ndarray, attributes: dict[str, int], accessors: Accessors
) -> PointArray:
    """The weighted mean of where each vertex's joints take it."""
    sets = [name.removeprefix("JOINTS_") for name in attributes if name.startswith("JOINTS_")]
    indices = np.hstack([accessors[attributes[f"JOINTS_{own}"]] for own in sets])
    weights = np.hstack([accessors[attributes[f"WEIGHTS_{own}"]] for own in sets]).astype(float)
    if not (totals := weights.sum(axis=1, keepdims=True)).all():
        raise ValueError("a vertex of a skinned mesh has no weight on any joint.")
    posed = np.zeros_like(vertices)
    for index, weight in zip(indices.T, (weights / totals).T, strict=True):
        own = joints[np.where(weight > 0, index, 0), :3]
        posed += weight[:, None] * (np.einsum("vij,vj->vi", own[..., :3], vertices) + own[..., 3])
    return posed


def _placed(vertices: PointArray, placements: np.ndarray) -> PointArray:
    if np.array_equal(placements, np.eye(4)[None]):  # which would spread a NaN over its row
        return vertices
    moved = vertices @ placements[:, :3, :3].transpose(0, 2, 1) + placements[:, None, :3, 3]
    return np.asarray(moved.reshape(-1, 3))


def _faces(
    primitive: GltfObject, accessors: Accessors, vertices: PointArray, placements: np.ndarray
) -> FaceArray:
    if (mode := primitive.get("mode", TRIANGLES)) == POINTS:
        return no_faces()
    indices = np.arange(len(vertices), dtype=np.int64)
    if "indices" in primitive:
        indices = accessors[primitive["indices"]][:, 0].astype(np.int64)
        check_indices(indices, vertices)
    if mode == STRIP:
        faces = cut_strips(vertices, indices)
    elif mode == FAN:
        faces = np.stack(np.broadcast_arrays(indices[:1], indices[1:-1], indices[2:]), axis=1)
    elif len(indices) % 3:
        raise ValueError(f"expected three corners for each triangle, got {len(indices):,} in all.")
    else:
        faces = indices.reshape(-1, 3)
    # A mirror would turn the faces inside out.
    is_mirrored = np.linalg.det(placements[:, :3, :3]) < 0
    copies = np.where(is_mirrored[:, None, None], faces[:, ::-1], faces)
    copies += len(vertices) * np.arange(len(placements))[:, None, None]
    return copies.reshape(-1, 3)
