import random
import re
import struct

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rri_metrics.geometry import Mesh, read_mesh, read_points
from rri_metrics.geometry._files import read_mesh_or_points
from rri_metrics.geometry._files.parts import cut_polygons
from tests.geometry.gltf_files import Gltf
from tests.support import raises, unchecked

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


TEXTS = {"a.ply": ascii_ply(), "a.off": off(), "a.obj": obj(), "a.stl": ascii_stl()}
FILES = TEXTS | {
    "b.ply": binary_ply(),
    "big.PLY": binary_ply(order=">"),
    "b.stl": binary_stl(),
    "mixed.ply": binary_ply(POLYGONS, order=">"),
    "b.glb": Gltf(VERTICES, FACES).glb(),
    "b.gltf": Gltf(VERTICES, FACES).text().encode(),
}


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


UNUSUAL = {
    "no version.ply": ascii_ply().replace("ascii 1.0", "ascii"),
    "remark.ply": ascii_ply().replace("vertex 5", "vertex 5 # corners"),
    "undeclared colours.ply": ply_header("ascii", VERTICES, FACES)
    + rows("{0} 255 0 0", VERTICES)
    + rows("{1} {0} 255 0 0", FACES),
    "another name.ply": binary_ply().replace(b"vertex_indices", b"corners"),
    "any comment.ply": binary_ply().replace(b"no. #1", b"\0\x0celement"),
    "textured.off": "STCNOFF\n5 3 0\n"
    + rows("{0}" + " 1" * 9, VERTICES)
    + rows("{1} {0} 9", FACES),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_headers_that_leave_no_doubt(save, name):
    assert corners(read_mesh(save(name, UNUSUAL[name]))) == corners((VERTICES, FACES))


def test_whole_coordinates_before_unnamed_colours_are_no_index(save):
    found = read_points(save("a.xyz", "x y z\n1 2 3 9 9 9\n4 5 6 9 9 9\n"))
    assert found.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_off_with_its_counts_on_the_first_line(save):
    assert len(read_mesh(save("a.off", off().replace("OFF\n", "OFF"))).faces) == 3


def signed_areas(vertices, faces):
    a, b, c = np.asarray(vertices)[np.asarray(faces)].transpose(1, 0, 2)
    return np.cross(b - a, c - a) / 2


@pytest.mark.parametrize("write", [ascii_ply, off, obj])
def test_an_l_shaped_floor_is_cut_by_ears(save, write):
    floor = [[2, 1, 0], [1, 1, 0], [1, 2, 0], [0, 2, 0], [0, 0, 0], [2, 0, 0]]
    mesh = read_mesh(save(f"a.{write.__name__[-3:]}", write(floor, [range(6)])))
    assert np.abs(signed_areas(*mesh)).sum() == 3


@given(st.integers(0, 1000), st.lists(st.integers(4, 12), min_size=1, max_size=4))
def test_triangles_cover_each_star_exactly_and_face_its_way(seed, sizes):
    generator, stars, expected = np.random.default_rng(seed), [], []
    for size in sizes:
        angles = 2 * np.pi * np.arange(size) / size
        x, y = generator.uniform(0.1, 1, size) * [np.cos(angles), np.sin(angles)]
        u, v, _ = np.linalg.qr(generator.normal(size=(3, 3)))[0]
        stars.append(np.outer(x, u) + np.outer(y, v) + 1000)
        expected.append(np.cross(u, v) * (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2)
    vertices = np.vstack(stars)
    found = signed_areas(vertices, cut_polygons(vertices, sizes, range(len(vertices))))
    for own, area in zip(np.split(found, np.cumsum(np.subtract(sizes, 2))), expected, strict=False):
        np.testing.assert_allclose(own.sum(axis=0), area, atol=1e-9)
        assert (own @ area > -1e-12).all()


@pytest.mark.parametrize("write", [ascii_ply, binary_ply])
def test_ply_strips(save, write):
    content = write(faces=[[1, 2, 0, 3, -1, 0, 1, 4, 4], [1, 2, 0, 3]])
    content = content.encode() if isinstance(content, str) else content
    mesh = read_mesh(save("a.ply", content.replace(b"element face", b"element tristrips")))
    assert mesh.faces.tolist() == [[1, 2, 0], [2, 3, 0], [0, 1, 4], [1, 2, 0], [2, 3, 0]]


def test_ply_with_more_than_indices_in_a_face_and_after_it(save):
    header = ply_header("binary_little_endian", VERTICES, POLYGONS).replace(
        "end_header\n", "property list uchar float texcoord\nproperty short kind\nend_header\n"
    )
    faces = b"".join(
        struct.pack(f"<B{len(face)}iB{size}fh", len(face), *face, size, *[0.5] * size, 7)
        for face, size in zip(POLYGONS, (1, 2), strict=True)  # rows of one size, by chance
    )
    header = header.replace("no. #1", "before end_header")
    content = header.encode() + VERTICES.astype("<f4").tobytes() + faces + b"\r\n"
    assert corners(read_mesh(save("a.ply", content))) == corners((VERTICES, FACES))


@pytest.mark.parametrize("kind", ["ply", "obj", "off", "stl", "glb"])
def test_files_that_trimesh_writes(tmp_path, kind):
    torus = pytest.importorskip("trimesh").creation.torus(1, 0.4, 5, 4)
    torus.export(tmp_path / f"a.{kind}")
    vertices, faces = read_mesh(tmp_path / f"a.{kind}")
    np.testing.assert_allclose(vertices[faces], torus.triangles, atol=1e-6)


def pcd(encoding, vertices=VERTICES):
    """With a field of two values before the point, and padding after it."""
    header = (
        "# .PCD v0.7\nVERSION 0.7\nFIELDS pair x y z _\nSIZE 1 4 4 8 1\nTYPE U F F F U\n"
        f"COUNT 2 1 1 1 1\nWIDTH {len(vertices)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\n"
        f"POINTS {len(vertices)}\nDATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        return header + rows("7 7  {0} 0", vertices).encode()
    if encoding == "binary":
        return header + b"".join(struct.pack("<2B2fdB", 7, 7, *row, 1) for row in vertices)
    columns = [own.astype(kind).tobytes() for own, kind in zip(vertices.T, "ffd", strict=True)]
    data = b"\7\7" * len(vertices) + b"".join(columns) + b"\1" * len(vertices)
    packed = b"".join(bytes([0, byte]) for byte in data)  # LZF's literal runs, of one byte each
    return header + struct.pack("<II", len(packed), len(data)) + packed


def with_properties(*properties, after):
    """A binary cloud with the bytes `after` behind each point."""
    more = "".join(f"property {own}\n" for own in properties)
    header = ply_header("binary_little_endian", VERTICES, []).replace("z\n", f"z\n{more}")
    return header.encode() + b"".join(struct.pack("<3f", *row) + after for row in VERTICES)


NUMBERED = [[index, *row] for index, row in enumerate(VERTICES)]
COLMAP = "# Number of points: 5, mean track length: 1\n" + "".join(
    f"{rows('{0}', [row]).strip()} 9 9 9 0.4{' 1 5' * row[0]}\n" for row in NUMBERED
)
EDGE = b"element edge 1\nproperty int vertex1\nproperty int vertex2\n"
CLOUDS = {
    "a.xyz": rows("{0}", VERTICES),
    "colours.xyz": "//X Y Z R G B\n" + rows("{0} 255 nan 0", VERTICES),
    "commas.xyz": "\ufeffx,y,z\r\n" + rows("{0}", VERTICES).replace(" ", ", "),
    "semicolons.xyz": "# a scan\n" + rows("{0} ", VERTICES).replace(" ", ";") + ";;;\n",
    # These comments have as many words as the rows have columns.
    "format.xyz": "# format x y z\n" + rows("{0} 0.7", VERTICES),
    "sentence.xyz": "# cloud of x y z points\n" + rows("{0} 0.1 0.2 0.3", VERTICES),
    "columns.xyz": "# columns id x y z\n" + rows("{0}", NUMBERED),
    "units.xyz": "[x] [y] z/m\n" + rows("{0}", VERTICES),
    "cloudcompare.ply": with_properties("float field_#1", "float field_#2", after=bytes(8)),
    "pcl.ply": with_properties("list uchar uchar _", "list uchar uchar _", after=b"\1\0\2\0\0"),
    "spaces.ply": with_properties("float Scalar field", "float Scalar field 2", after=bytes(8)),
    "a.ply": ascii_ply(faces=[]),
    "b.ply": binary_ply(faces=[]),
    "a.obj": obj(faces=[]),
    "a.off": off(faces=[]),
    "index.xyz": ",x,y,z\n" + rows("{0}", NUMBERED).replace(" ", ","),
    "tabs.xyz": "\tx\ty\tz\n" + "".join(f"scan 1\t{x}\t{y}\t{z}\n" for x, y, z in VERTICES),
    "savetxt.xyz": "# id x y z\n" + rows("{0}", NUMBERED),
    "prose.xyz": "# points as x y z\n" + rows("{0}", VERTICES),
    "title.xyz": 'Scan 2\n\n"Z (m)" "Y (m)" "X (m)" kind\n' + rows("{0} wall", VERTICES[:, ::-1]),
    "plain.pts": rows("{0}", VERTICES),
    "scans.pts": f"2\n{rows('{0} -9 1 2 3', VERTICES[:2])}3\n{rows('{0}', VERTICES[2:])}",
    "points3D.txt": COLMAP,
    "a.pcd": pcd("ascii"),
    "b.pcd": pcd("binary"),
    "padded.pcd": pcd("binary") + bytes(99),
    "c.pcd": pcd("binary_compressed"),
    "grid.ply": binary_ply([[1], [], [0, 2]]).replace(b"element face", b"element range_grid"),
    "edges.ply": binary_ply([]).replace(b"end_header", EDGE + b"end_header") + bytes(8),
    "lists.ply": ascii_ply([[1, 9, *row] for row in VERTICES], [])
    .replace("property float x", "property list uchar int seen_by\nproperty float x")
    .replace("1.0 9.0", "1 9"),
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


@pytest.mark.parametrize(
    "kind", ["ply", "obj", "off", "stl", "glb", "xyz", "txt", "pts", "pcd", "gltf", "e57"]
)
@pytest.mark.parametrize("content", ["", "\n", "<html>Not found</html>", b"\x89PNG\r\n\0" * 30])
def test_empty_and_foreign_files_are_refused(save, kind, content):
    with raises(ValueError, rf"Cannot read .*a\.{kind}"):
        read_points(save(f"a.{kind}", content))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", "1,5 2,5 3,5\n", "5 2"),
        ("a.xyz", "1,5;2,5;3,5\n", "1,5"),
        ("a.xyz", "1 2 3\n4 5\n6 7 8 9\n", "4 5"),
        ("a.xyz", "1 2 3\n6 7 8 9\n", "expected 3 values"),
        ("a.xyz", "x,y,z\nn/a,2,3\n4,5,6\n", "n/a,2,3"),
        ("a.xyz", "a b c\n1 2 3\n", "header with those names"),
        ("a.xyz", " x y z\n0 1.5 2 3\n1 4 5 6\n", "may be an index"),
        ("a.xyz", "# Point ID X Y Z\n0 1.5 2 3\n1 4 5 6\n", "may be an index"),
        ("a.xyz", "GPS time X Y Z I\n0.5 1 2 3 9\n", "6 names for 5 columns"),
        ("a.ply", ascii_ply().replace("2.25", "2 .25"), "expected 3 values"),
        ("a.xyz", "1 2\n", "x, y and z"),
        ("a.xyz", "1 2 3".encode("utf-16"), "not UTF-8"),
        *((name, text.replace("2.25", "2,25"), "comma") for name, text in TEXTS.items()),
        *((name, text.replace("2.25", "2.2x5"), "2.2x5") for name, text in TEXTS.items()),
        ("a.off", off().replace("4 0 1 2 3", "4 0 1 2"), "expected 5 values"),
        ("a.ply", ascii_ply().replace("vertex 5", "vertex 4"), "header declares 6"),
        ("a.ply", ascii_ply().replace("float z", "float w"), "x, y and z, got x, y, w"),
        ("a.ply", ascii_ply().replace("float z", "real z"), "unknown line 'property real z'"),
        ("a.ply", binary_ply() + b"more", "header declares 99"),
        ("a.ply", binary_ply().replace(b"face 3", b"face " + b"9" * 30), "cut"),
        ("a.ply", ascii_ply().replace("face 2", "face " + "9" * 30), "cut"),
        ("a.pcd", pcd("binary").replace(b"POINTS 5", b"POINTS " + b"9" * 30), "cut"),
        ("a.pcd", pcd("binary").replace(b"COUNT 2", b"COUNT " + b"9" * 12), "cut"),
        ("a.pcd", pcd("binary").replace(b" z ", b" w "), "fields x, y and z"),
        ("a.pts", "3\n1 2 3\n4 5 6\n", "cut: expected 3 points"),
        ("a.txt", COLMAP.replace("points: 5", "points: 6"), "cut: expected 6 points"),
        ("a.txt", rows("{0}", VERTICES), "COLMAP.*ending .xyz"),
        ("a.stl", binary_stl() + bytes(2), "header declares 234"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_refusals_name_the_file_and_the_cause(save, name, content, cause):
    with raises(ValueError, f"{name}.*{cause}"):
        read_points(save(name, content))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.obj", obj() + "f 0 1 2\n", "count from 1"),
        ("a.obj", obj() + "f 1 2\n", "fewer than three"),
        ("a.obj", obj() + "f 1 2 6\n", "count from 1 to 5"),
        ("a.off", off(faces=[[0, 1, -1]]), "indices from 0 to 4, got -1"),
        ("a.ply", ascii_ply(faces=[[0, 1, 5]]), "indices from 0 to 4, got 5"),
        (
            "a.ply",
            ascii_ply().replace("list uchar int vertex_", "int "),
            "to list `vertex_indices`",
        ),
        ("a.ply", ascii_ply().replace("4 0 1 2 3", "4 0 1 2"), "expected 5 values"),
        ("a.ply", ascii_ply().replace("3 0 1 4", "3 0 1 four"), "four"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_bad_faces_spoil_the_mesh_but_not_its_points(save, name, content, cause):
    assert read_points(save(name, content)).tolist() == VERTICES.tolist()
    with raises(ValueError, f"{name}.*{cause}"):
        read_mesh(save(name, content))


@pytest.mark.parametrize("name", ["a.pcd", "b.pcd", "c.pcd", "grid.ply"])
def test_a_cloud_cut_anywhere_is_refused(save, name):
    content = CLOUDS[name].rstrip()
    for length in [*range(0, len(content), 13), *range(len(content))[-40:]]:
        with raises(ValueError, re.escape(name)):
            read_points(save(name, content[:length]))


@unchecked()  # beartype draws some
def test_pcd_keeps_digits_and_holes_and_draws_no_random_number(save):
    state, cloud = random.getstate(), np.array([[5648349.895035, np.nan, 1]])
    np.testing.assert_array_equal(read_points(save("a.pcd", pcd("ascii", cloud))), cloud)
    assert read_points(save("a.pcd", pcd("binary", cloud)))[0, 1].isnan()
    assert random.getstate() == state


NOTHING = {
    "a.ply": ascii_ply([], []),
    "a.off": off([], []),
    "a.obj": "# nothing was seen\no mesh\n",
    "a.stl": "solid\nendsolid\n",
    "b.stl": bytes(84),
    "a.xyz": "x,y,z\n",
    "a.pts": "0\n",
    "a.pcd": pcd("binary", []),
    "a.txt": "# Number of points: 0\n",
    "a.gltf": '{"asset": {"version": "2.0"}}',
}


@pytest.mark.parametrize("name", NOTHING)
def test_a_whole_file_without_points_is_empty(save, name):
    path = save(name, NOTHING[name])
    assert [own.shape for own in (read_points(path), *read_mesh(path))] == [(0, 3)] * 3
