"""Full-size transformers. They take minutes, and PyTorch to export, so they are not part of CI."""

import numpy as np
import onnx
import pytest
import strict_check
from emulation import assert_range_causes_are_proven


@pytest.mark.parametrize("name", ["roberta17", "roberta14"])
def test_roberta_keeps_its_products_in_fp16(work, encoders, name):
    work.link(encoders / name)
    assert work.job("compare", "--atol", 0.01).status == 1
    assert work.fix(0.01)["half_macs"] >= 0.98


def test_t5_overflows_where_explain_says(work, encoders):
    work.link(encoders / "t5")
    causes = work.job("explain", "--atol", 0.01).report["causes"]
    assert {"activation-overflow", "norm-square-overflow"} <= {cause["kind"] for cause in causes}
    assert_range_causes_are_proven(onnx.load(work / "model.onnx"), work.samples(), causes)


def fixed_and_rounded(work, *flags):
    """Fixes the model. Returns ONNX Runtime's sessions for it, and for the result with every rounding spelled out."""
    outcome = work.job("fix", "-o", "mixed.onnx", *flags)
    assert outcome.status == 0
    assert outcome.report["half_macs"] >= 0.95
    rounded = strict_check.fp32_twin(work.mixed(), rounding=True)[0]
    return strict_check.session(onnx.load(work / "model.onnx")), strict_check.session(rounded)


def test_t5_base_keeps_its_cosine(work, encoders):
    work.link(encoders / "t5base")
    sessions = fixed_and_rounded(work, "--metric", "cosine=0.9999")
    for sample in work.samples():
        exact, got = (session.run(None, sample)[0].ravel().astype(float) for session in sessions)
        assert exact @ got / np.linalg.norm(exact) / np.linalg.norm(got) >= 0.9999


def test_detr_keeps_its_detections_on_unseen_crops(work, encoders):
    cocoeval = pytest.importorskip("pycocotools.cocoeval")
    coco = pytest.importorskip("pycocotools.coco")
    work.link(encoders / "detr")
    flags = "--boxes pred_boxes --box-format cxcywh --scores logits --score-format softmax --background last"
    sessions = fixed_and_rounded(work, "--metric", "map50=0.999", *flags.split())
    crops = strict_check.load_samples(encoders / "detr/unseen")

    def detections(session):
        for image, crop in enumerate(crops):
            logits, boxes = (output[0].astype(float) for output in session.run(None, crop))
            scores = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True))[:, :-1]
            for row, (x, y, width, height) in zip(scores, boxes * 1000, strict=True):
                box = [x - width / 2, y - height / 2, width, height]
                yield {"image_id": image, "category_id": int(row.argmax()), "score": row.max(), "bbox": box}

    objects = [found for found in detections(sessions[0]) if found["score"] >= 0.5]
    assert len(objects) >= 200
    truth = coco.COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(crops))],
        "categories": [{"id": category} for category in {found["category_id"] for found in objects}],
        "annotations": [found | {"id": index + 1, "area": 1, "iscrowd": 0} for index, found in enumerate(objects)],
    }
    truth.createIndex()
    judge = cocoeval.COCOeval(truth, truth.loadRes(list(detections(sessions[1]))), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    print(len(objects), "objects; AP50", judge.stats[1], "half_macs", work.read("report.json")["half_macs"])
    assert judge.stats[1] >= 0.999
