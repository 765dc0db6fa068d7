import numpy as np
import pytest

from rri_metrics.geometry import read_mesh, read_points
from tests.geometry.gltf_files import Gltf
from tests.geometry.shapes import SQUARE
from tests.support import raises

TRIANGLE = np.array([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])
QUARTER_TURN = [0, 0, 0.5**0.5, 0.5**0.5]  # about z: x becomes y


@pytest.fixture
def file():
    return Gltf(TRIANGLE)


@pytest.fixture
def check(save, file):
    def has_triangles(*expected):
        vertices, faces = read_mesh(save("a.glb", file.glb()))
        np.testing.assert_allclose(vertices[faces], expected, rtol=0, atol=1e-6)

    return has_triangles


def test_transforms_pass_down_to_each_use_of_a_mesh(file, check):
    far = np.array([4e6 + 0.125, 0, 0])
    by_columns = [2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2, 0, 0, 0, 5, 1]
    file.document["nodes"] = [
        {"children": [1, 2], "translation": far.tolist(), "camera": 0, "name": "world"},
        {"mesh": 0, "matrix": by_columns},
        {"mesh": 0, "rotation": QUARTER_TURN, "scale": [3, 1, 1], "translation": [0, 0, 1]},
        {"mesh": 0},  # in no scene
    ]
    check(2 * TRIANGLE + [0, 0, 5] + far, np.array([[0, 0, 1], [0, 3, 1], [-1, 0, 1]]) + far)


def test_the_default_scene_is_read_and_a_mirror_keeps_the_front(file, check):
    file.document["nodes"].append({"mesh": 0, "scale": [-1, 1, 1]})
    file.document |= {"scene": 1, "scenes": [{"nodes": [0]}, {"nodes": [1]}]}
    check([[0, 1, 0], [-1, 0, 0], [0, 0, 0]])


def test_a_skin_poses_the_mesh_and_its_nodes_transform_is_ignored(file, check):
    file.document["nodes"] = [
        {"children": [1, 2], "scale": [0.01] * 3},
        {"mesh": 0, "skin": 0, "scale": [7] * 3},
        {"children": [3]},
        {"translation": [0, 0, 500]},
    ]
    binds = np.tile(np.diag([100.0, 100, 100, 1]), (2, 1, 1))
    binds[1, :3, 3] = 0, 0, -100
    binds = file.accessor(binds.transpose(0, 2, 1).reshape(2, 16))
    file.document["skins"] = [{"joints": [2, 3], "inverseBindMatrices": binds}]
    file.primitive["attributes"] |= {
        "JOINTS_0": file.accessor([[0, 9, 0, 0]] * 3, "u1"),
        "WEIGHTS_0": file.accessor(np.outer([255, 51, 0], [1, 0, 0, 0]), "u1", normalized=True),
        "JOINTS_1": file.accessor([[1, 0, 0, 0]] * 3, "u2"),
        "WEIGHTS_1": file.accessor(np.outer([0, 0.8, 1], [1, 0, 0, 0])),
    }
    check(TRIANGLE + np.outer([0, 0.8, 1], [0, 0, 4]))


@pytest.mark.parametrize("listed", ["extensionsUsed", "extensionsRequired"])
def test_instances_are_placed_within_their_node(file, check, listed):
    attributes = {
        "TRANSLATION": file.accessor([[0, 0, 1], [5, 0, 0]]),
        "ROTATION": file.accessor([[0, 0, 0, 127], [0, 0, 90, 90]], "i1", normalized=True),
        "SCALE": file.accessor([[1, 1, 1], [3, 1, 1]]),
    }
    file.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    file.node["scale"] = [2, 2, 2]
    file.document[listed] = ["EXT_mesh_gpu_instancing", "KHR_materials_unlit"]
    check(2 * TRIANGLE + [0, 0, 2], [[10, 0, 0], [10, 6, 0], [8, 0, 0]])


def test_sparse_values_replace_stored_ones_or_zeros(file, check):
    positions = file.document["accessors"][0]
    positions["sparse"] = {
        "count": 1,
        "indices": {"bufferView": file.view([1], "u1"), "componentType": 5121},
        "values": {"bufferView": file.view([4, 0, 0], "f4")},
    }
    check([[0, 0, 0], [4, 0, 0], [0, 1, 0]])
    del positions["bufferView"]
    check([[0, 0, 0], [4, 0, 0], [0, 0, 0]])


def test_morph_weights_are_the_nodes_or_else_the_meshes(file, check):
    file.primitive["targets"] = [{"NORMAL": 0}, {"POSITION": file.accessor(TRIANGLE)}]
    check(TRIANGLE)
    file.document["meshes"][0]["weights"] = [1, 0.5]
    check(1.5 * TRIANGLE)
    file.node["weights"] = [0, 2]
    check(3 * TRIANGLE)


def test_a_rotation_of_zeros_turns_nothing(file, check):
    file.node["rotation"] = [0, 0, 0, 0]
    check(TRIANGLE)


def test_a_child_that_its_scene_lists_too_or_that_another_scene_shares(file, check):
    file.document["nodes"] += [{"children": [0], "scale": [2, 2, 2]}, {"children": [0]}]
    file.document["scenes"] = [{"nodes": [0, 1]}, {"nodes": [2]}]
    check(2 * TRIANGLE)


def test_interleaved_attributes(file, check):
    view = file.view(np.hstack([np.full((3, 2), 9), TRIANGLE]), "f4")
    file.document["bufferViews"][view]["byteStride"] = 20
    file.document["accessors"][0] |= {"bufferView": view, "byteOffset": 8}
    check(TRIANGLE)


@pytest.mark.parametrize(
    ("mode", "indices", "faces"),
    [(5, [0, 1, 3, 2], [[0, 1, 3], [1, 2, 3]]), (6, [0, 1, 2, 3], [[0, 1, 2], [0, 2, 3]])],
)
def test_strips_and_fans_beside_points_and_lines(save, mode, indices, faces):
    file = Gltf(SQUARE[0], indices)
    file.document["meshes"][0]["primitives"] = [file.primitive | {"mode": m} for m in (0, 1, mode)]
    assert read_mesh(save("a.glb", file.glb())).faces.tolist() == faces
    assert len(read_points(save("a.glb", file.glb()))) == 8


def instanced(file, count):
    index = file.accessor([[0, 0, 0]], count=count)
    del file.document["accessors"][index]["bufferView"]
    file.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": index}}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        *(
            (lambda f, name=name: f.document.update(extensionsRequired=[name]), f"requires {name}")
            for name in ("KHR_draco_mesh_compression", "KHR_mesh_quantization", "ACME_new")
        ),
        (lambda f: f.document.update(buffers=[{"uri": "a.bin"}]), "another file"),
        (lambda f: f.document.update(asset={"version": "1.0"}), "got version 1.0"),
        (lambda f: f.document.update(scenes=[{}]), "shows none of its meshes"),
        (lambda f: f.node.update(children=[0]), "form trees"),
        (lambda f: f.primitive.update(mode=1), "at most lines"),
        (lambda f: f.node.update(mesh=3), "damaged"),
        (lambda f: f.document["accessors"][0].update(count=4), "cut"),
        (lambda f: f.document["accessors"][0].pop("bufferView"), "positions are in no buffer"),
        (lambda f: instanced(f, 20_000_000), "at most 50,000,000"),
    ],
)
def test_refusals(save, file, change, cause):
    change(file)
    with raises(ValueError, f"a.gltf.*{cause}"):
        read_mesh(save("a.gltf", file.text()))
