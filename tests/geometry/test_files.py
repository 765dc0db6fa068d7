import json
import re
import struct

import numpy as np
import pytest
import torch

from rri_metrics.geometry import Mesh, read_mesh, read_points
from rri_metrics.geometry._files import read_mesh_or_points
from tests.support import raises

VERTICES = np.array([[0, 0, 0], [1.5, 0, 0], [1.5, 1, 0], [0, 1, 0], [0, 0, 2.25]])
FACES = np.array([[0, 1, 2], [2, 3, 0], [0, 1, 4]])
POLYGONS = [[0, 1, 2, 3], [0, 1, 4]]


def rows(template, table):
    return "".join(template.format(" ".join(map(str, row)), len(row)) + "\n" for row in table)


def ply_header(encoding, vertices, faces):
    return (
        f"ply\nformat {encoding} 1.0\ncomment no. #1\nelement vertex {len(vertices)}\n"
        + "".join(f"property float {axis}\n" for axis in "xyz")
        + f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )


def ascii_ply(vertices=VERTICES, faces=POLYGONS):
    return ply_header("ascii", vertices, faces) + rows("{0}", vertices) + rows("{1} {0}", faces)


def binary_ply(faces=FACES, order="<"):
    header = ply_header(f"binary_{'little' if order == '<' else 'big'}_endian", VERTICES, faces)
    lists = b"".join(struct.pack(f"{order}B{len(face)}i", len(face), *face) for face in faces)
    return header.encode() + VERTICES.astype(f"{order}f4").tobytes() + lists


def off(vertices=VERTICES, faces=POLYGONS):
    return f"OFF\n{len(vertices)} {len(faces)} 0\n" + rows("{0}", vertices) + rows("{1} {0}", faces)


def obj(vertices=VERTICES, faces=POLYGONS):
    return rows("v {0}", vertices) + rows("f {0}", [np.add(face, 1) for face in faces])


def ascii_stl():
    facet = "facet normal 0 0 0\nouter loop\n{}endloop\nendfacet\n"
    facets = "".join(facet.format(rows("  vertex {0}", corners)) for corners in VERTICES[FACES])
    return f"solid one vertex, solid\n{facets}endsolid\n"


def binary_stl():
    facets = (struct.pack("<12fH", 0, 0, 0, *corners.flat, 0) for corners in VERTICES[FACES])
    return b"solid".ljust(80) + struct.pack("<I", len(FACES)) + b"".join(facets)


def glb(nodes=({"mesh": 0},), **more):
    data = VERTICES[FACES].astype("<f4").tobytes()
    header = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": nodes,
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 9, "type": "VEC3"}],
        "bufferViews": [{"buffer": 0, "byteLength": len(data)}],
        "buffers": [{"byteLength": len(data)}],
    }
    text = json.dumps(header | more).encode()
    text += b" " * (-len(text) % 4)
    body = struct.pack("<I4s", len(text), b"JSON") + text
    body += struct.pack("<I4s", len(data), b"BIN") + data
    return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


TEXTS = {"a.ply": ascii_ply(), "a.off": off(), "a.obj": obj(), "a.stl": ascii_stl()}
FILES = TEXTS | {
    "b.ply": binary_ply(),
    "big.PLY": binary_ply(order=">"),
    "b.stl": binary_stl(),
    "b.glb": glb(),
}


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def corners(mesh):
    """The triangles, in an order that does not depend on the file's."""
    return sorted(map(sorted, np.asarray(mesh[0])[np.asarray(mesh[1])].tolist()))


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_triangles(save, name):
    path = save(name, FILES[name])
    mesh = read_mesh(str(path))
    assert corners(mesh) == corners((VERTICES, FACES))
    assert (mesh.vertices.dtype, mesh.faces.dtype) == (torch.float64, torch.int64)
    assert torch.equal(read_points(path), mesh.vertices)
    assert isinstance(read_mesh_or_points(path), Mesh)


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", " \n\n  "),
        lambda text: text.rstrip(),
        lambda text: text.replace("2.25\n", "2.25 # Höhe, in m\n").encode("cp1252"),
    ],
    ids=["bom", "crlf", "cr", "tabs", "spaces", "no last newline", "comment"],
)
def test_text_as_people_save_it(save, name, change):
    assert corners(read_mesh(save(name, change(TEXTS[name])))) == corners((VERTICES, FACES))


@pytest.mark.parametrize("write", [ascii_ply, off, obj])
def test_digits_order_repeats_and_unused_vertices_are_kept(save, write):
    vertices = np.vstack([VERTICES, VERTICES]) + 5648349.895035
    path = save(f"a.{write.__name__[-3:]}", write(vertices, [[7, 6, 5], [0, 1, 2], [0, 1, 2]]))
    mesh = read_mesh(path)
    assert mesh.vertices.tolist() == vertices.tolist()
    assert mesh.faces.tolist() == [[7, 6, 5], [0, 1, 2], [0, 1, 2]]


@pytest.mark.parametrize("write", [ascii_ply, off, obj])
def test_a_pentagon_is_three_triangles(save, write):
    mesh = read_mesh(save(f"a.{write.__name__[-3:]}", write(faces=[range(5)])))
    assert corners(mesh) == corners((VERTICES, [[0, 1, 2], [0, 2, 3], [0, 3, 4]]))


@pytest.mark.parametrize("write", [ascii_ply, off, obj])
def test_a_pentagon_among_other_polygons(save, write):
    mesh = read_mesh(save(f"a.{write.__name__[-3:]}", write(faces=[*POLYGONS, range(5)])))
    assert corners(mesh) == corners((VERTICES, [*FACES, [0, 1, 2], [0, 2, 3], [0, 3, 4]]))


def test_obj_with_materials_and_indices_that_count_back(save):
    text = "mtllib gone.mtl\nvt 0 0\nvn 0 0 1\n" + "".join(
        f"usemtl m{i} # from C:\\\n{rows('v {0} 1 0 0', triangle)}f -3/1/1 -2/1/1 \\\n-1/1/1\n"
        for i, triangle in enumerate(VERTICES[FACES])
    )
    assert corners(read_mesh(save("a.obj", text))) == corners((VERTICES, FACES))


def test_off_with_its_counts_on_the_first_line(save):
    assert len(read_mesh(save("a.off", off().replace("OFF\n", "OFF"))).faces) == 3


def test_scene_transforms_apply_to_each_instance(save):
    nodes = [
        {"children": [1, 2], "translation": [4e6 + 0.125, 0, 0]},
        {"mesh": 0, "scale": [2, 2, 2]},
        {"mesh": 0, "rotation": [0, 0, 1, 0]},
    ]
    both = np.vstack([2 * VERTICES, VERTICES * [-1, -1, 1]]) + np.array([4e6 + 0.125, 0, 0])
    expected = corners((both, np.vstack([FACES, FACES + 5])))
    found = corners(read_mesh(save("a.glb", glb(nodes))))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("role", [{"name": "world"}, {"camera": 0}], ids=["world", "camera"])
def test_any_node_passes_on_its_transform(save, role):
    nodes = [{"children": [1], "scale": [2, 2, 2], **role}, {"mesh": 0}]
    cameras = [{"type": "perspective", "perspective": {"yfov": 1, "znear": 1, "aspectRatio": 1}}]
    mesh = read_mesh(save("a.glb", glb(nodes, cameras=cameras)))
    assert corners(mesh) == corners((2 * VERTICES, FACES))


CLOUDS = {
    "a.xyz": rows("{0}", VERTICES),
    "colours.xyz": "//X Y Z R G B\n" + rows("{0} 255 nan 0", VERTICES),
    "commas.xyz": "\ufeffx,y,z\r\n" + rows("{0}", VERTICES).replace(" ", ", "),
    "semicolons.xyz": "# a scan\n" + rows("{0} ", VERTICES).replace(" ", ";") + ";;;\n",
    "a.ply": ascii_ply(faces=[]),
    "b.ply": binary_ply(faces=[]),
    "a.obj": obj(faces=[]),
    "a.off": off(faces=[]),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_clouds_are_points_and_no_mesh(save, name):
    path = save(name, CLOUDS[name])
    assert read_points(path).tolist() == read_mesh_or_points(path).tolist() == VERTICES.tolist()
    with raises(ValueError, f"{name} as a mesh.*read_points"):
        read_mesh(path)


@pytest.mark.parametrize("name", sorted(FILES.keys() - {"a.obj"}))
def test_a_file_cut_anywhere_is_refused(save, name):
    content = FILES[name].rstrip() if name in TEXTS else FILES[name]
    for length in [*range(0, len(content), 13), *range(len(content))[-60:]]:
        with raises(ValueError, re.escape(name)):
            read_points(save(name, content[:length]))


@pytest.mark.parametrize("kind", ["ply", "obj", "off", "stl", "glb", "xyz", "txt"])
@pytest.mark.parametrize("content", ["", "\n", "<html>Not found</html>", b"\x89PNG\r\n\0" * 30])
def test_empty_and_foreign_files_are_refused(save, kind, content):
    with raises(ValueError, rf"Cannot read .*a\.{kind}"):
        read_points(save(f"a.{kind}", content))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", "1,5 2,5 3,5\n", "5 2"),
        ("a.xyz", "1,5;2,5;3,5\n", "1,5"),
        ("a.xyz", "1 2 3\n4 5\n6 7 8 9\n", "number of columns"),
        ("a.xyz", "1 2\n", "x, y and z"),
        ("a.xyz", "1 2 3".encode("utf-16"), "not UTF-8"),
        *((name, text.replace("2.25", "2,25"), "comma") for name, text in TEXTS.items()),
        *((name, text.replace("2.25", "2.2x5"), "2.2x5") for name, text in TEXTS.items()),
        ("a.off", off().replace("4 0 1 2 3", "4 0 1 2"), "expected 5 values"),
        ("a.obj", obj() + "f 0 1 2\n", "count from 1"),
        ("a.obj", obj() + "f 1 2\n", "fewer than three"),
        ("a.obj", obj() + "f 1 2 6\n", ""),
        ("a.ply", ascii_ply(faces=[[0, 1, 5]]), "indices from 0 to 4, got 5"),
        ("a.ply", ascii_ply().replace("vertex 5", "vertex 4"), "header declares 6"),
        ("a.ply", ascii_ply().replace("element face", "element tristrips"), "strips"),
        ("a.ply", binary_ply(POLYGONS), "mixes triangles with other polygons"),
        ("a.stl", binary_stl() + bytes(2), "header declares 234"),
        ("a.glb", glb(extensionsRequired=["KHR_draco_mesh_compression"]), "uncompressed"),
        ("a.glb", glb(buffers=[{"uri": "a.bin", "byteLength": 108}]), "another file"),
        (
            "a.glb",
            glb(
                meshes=[
                    {"primitives": [{"attributes": {"POSITION": 0}, "mode": m} for m in (4, 6)]}
                ]
            ),
            "triangle fans",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_refusals_name_the_file_and_the_cause(save, name, content, cause):
    with raises(ValueError, f"{name}.*{cause}"):
        read_points(save(name, content))
