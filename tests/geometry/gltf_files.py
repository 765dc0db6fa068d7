"""Write small glTF files."""

import base64
import json
import struct

import numpy as np

COMPONENTS = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}
TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


class Gltf:
    """One node with one primitive. Tests change `document`, `node` and `primitive`."""

    def __init__(self, vertices, faces=None):
        self.data = b""
        self.node, self.primitive = {"mesh": 0}, {}
        self.document = {
            "asset": {"version": "2.0"},
            "scenes": [{"nodes": [0]}],
            "nodes": [self.node],
            "meshes": [{"primitives": [self.primitive]}],
            "accessors": [],
            "bufferViews": [],
        }
        self.primitive["attributes"] = {"POSITION": self.accessor(vertices)}
        if faces is not None:
            self.primitive["indices"] = self.accessor(np.reshape(faces, (-1, 1)), "u2")

    def view(self, values, kind):
        data, views = np.asarray(values, f"<{kind}").tobytes(), self.document["bufferViews"]
        views.append({"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data)})
        self.data += data + bytes(-len(data) % 4)
        return len(views) - 1

    def accessor(self, values, kind="f4", **more):
        count, width = np.shape(values)
        own = {"componentType": COMPONENTS[kind], "count": count, "type": TYPES[width]}
        self.document["accessors"].append({"bufferView": self.view(values, kind), **own, **more})
        return len(self.document["accessors"]) - 1

    def text(self):
        uri = "data:application/octet-stream;base64," + base64.b64encode(self.data).decode()
        return json.dumps({"buffers": [{"byteLength": len(self.data), "uri": uri}]} | self.document)

    def glb(self):
        text = json.dumps({"buffers": [{"byteLength": len(self.data)}]} | self.document).encode()
        text += b" " * (-len(text) % 4)
        body = struct.pack("<I4s", len(text), b"JSON") + text
        body += struct.pack("<I4s", len(self.data), b"BIN") + self.data
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body
