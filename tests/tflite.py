"""Writes a TFLite file of one FULLY_CONNECTED layer, without TensorFlow. Field numbers are those of its schema."""

import flatbuffers
import numpy as np

FULLY_CONNECTED, FULLY_CONNECTED_OPTIONS = 9, 8


def write_tflite(path, values):
    builder = flatbuffers.Builder()
    slots = {
        "offset": builder.PrependUOffsetTRelativeSlot,
        "i32": builder.PrependInt32Slot,
        "i8": builder.PrependInt8Slot,
    }

    def table(*fields):
        builder.StartObject(8)
        for number, kind, value in fields:
            slots[kind](number, value, 0)
        return builder.EndObject()

    def tables(*offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def integers(*numbers):
        return builder.CreateNumpyVector(np.int32(numbers))

    def tensor(name, shape, buffer=0):
        return table((0, "offset", integers(*shape)), (2, "i32", buffer), (3, "offset", builder.CreateString(name)))

    rows, columns = values.shape
    tensors = tables(tensor("x", (4, columns)), tensor("w", values.shape, 1), tensor("y", (4, rows)))
    ports = (1, "offset", integers(0, 1, -1)), (2, "offset", integers(2))
    layer = table(*ports, (3, "i8", FULLY_CONNECTED_OPTIONS), (4, "offset", table()))
    graph = table(
        (0, "offset", tensors), (1, "offset", integers(0)), (2, "offset", integers(2)), (3, "offset", tables(layer))
    )
    codes = tables(table((0, "i8", FULLY_CONNECTED), (3, "i32", FULLY_CONNECTED)))
    buffers = tables(table(), table((0, "offset", builder.CreateByteVector(values.tobytes()))))
    model = table((0, "i32", 3), (1, "offset", codes), (2, "offset", tables(graph)), (4, "offset", buffers))
    builder.Finish(model, file_identifier=b"TFL3")
    path.write_bytes(builder.Output())
