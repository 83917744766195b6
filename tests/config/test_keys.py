import ast
import re
from pathlib import Path

from detectron2.config import get_cfg
from detectron2.projects.deeplab import add_deeplab_config
from detectron2.projects.point_rend import add_pointrend_config

from unet.config.keys import _add_keys_of_git_main
from unet.config.values import default_config
from unet.metadata.overrides import flatten


def test_the_docs_list_every_own_key_with_its_default():
    page = (Path(__file__).parents[2] / "docs/config.md").read_text()
    listed = dict(re.findall(r"^\| `([A-Z_.]+)` \| `(.*?)` \|", page, re.MULTILINE))
    stock = get_cfg()
    for add in (add_deeplab_config, add_pointrend_config, _add_keys_of_git_main):
        add(stock)
    ours, theirs = flatten(default_config()), flatten(stock)
    own = {key for key in ours if key not in theirs or ours[key] != theirs[key]}
    assert own - {"MODEL.DEVICE"} <= set(listed)
    assert {key: ast.literal_eval(text) for key, text in listed.items()}.items() <= ours.items()
