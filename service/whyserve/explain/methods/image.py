"""The grey image, which Borisov et al. fuse with the other maps."""

import numpy as np

from whyserve.explain.methods.spec import MethodSpec
from whyserve.explain.subject import Maps, Subject
from whyserve.schema.names import IMAGE
from whyserve.schema.plan import Plan


def grey_image(subject: Subject, plan: Plan) -> Maps:
    return Maps(np.stack([subject.x.mean(0)] * subject.outputs))


SPEC = MethodSpec(IMAGE, grey_image, passes=lambda work: 0, source_only=True)
