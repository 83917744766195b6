"""The bytes of an exported file, from its network and the wrapper around that."""

import json
from dataclasses import dataclass, replace
from typing import Any

import onnx
from onnx import ModelProto

from ..inference.no_data import no_data_label
from ..inference.runtimes.onnx.model_file import ModelFile, Shape, description, seal
from ..metadata.info import DataInfo
from .check import example_input
from .deployed import no_data_values
from .graphs import PIXELS, PREFIX, fix_size, network_parts, prune, tensors_of, with_network


@dataclass(frozen=True)
class Assembly:
    wrapper: ModelProto
    shape: Shape
    info: DataInfo
    config: dict[str, Any]

    def content(
        self, network: ModelProto, probabilities: bool, size: list[int] | None = None
    ) -> bytes:
        model, shape = with_network(self.wrapper, network), self.shape
        if not probabilities:
            del model.graph.output[1]
            prune(model.graph)
        for value in (*model.graph.input, *model.graph.output):
            axes = (0, 2, 3) if value.name == "probabilities" else (0, 1, 2)
            for axis, name in zip(axes, ("batch", "height", "width"), strict=True):
                value.type.tensor_type.shape.dim[axis].dim_param = name
        if size:
            example = example_input(self.info, 1, *size)
            (seen,) = next(tensors_of(model, [PREFIX + PIXELS], [example])).values()
            shape = replace(shape, margin=None, size=size, network_size=list(seen.shape[2:]))
            fix_size(model, example)
        entries = {key: json.dumps(value) for key, value in _metadata(self.info).items()}
        onnx.helper.set_model_props(model, entries)
        content = model.SerializeToString()
        parts = network_parts(model, shape.centre)
        own = description(ModelFile(shape, self.info, self.config, *parts), content)
        content += ModelProto(metadata_props=[{"key": "unet", "value": own}]).SerializeToString()
        return content + seal(content)


def _metadata(info: DataInfo) -> dict[str, Any]:
    return {
        "class_names": info.class_names,
        "class_colors": info.class_colors,
        "label_values": info.mask_values,
        "mask_colors": info.mask_colors,
        "mask_no_data": info.mask_no_data,
        "no_data_label": no_data_label(info.num_classes),
        "no_data_values": no_data_values(info),
        "pixel_size": info.pixel_size,
        "levels": info.levels,
        "exif": info.exif,
    }
