"""`verify` repeats no work that an earlier job has done."""

from tests.int8.networks import pictures
from tests.support import models
from trt_agent.identity import reference_key
from trt_agent.pipeline import Known, verify


def test_an_engine_is_loaded_once_if_its_own_report_is_known(cpu):
    def phases(engine, earlier):
        seen = []
        job = cpu.job(on_progress=lambda phase, _: seen.append(phase))
        report = verify(engine, cpu.spec(model), job, Known(earlier=earlier)).report
        assert report.status == "verified", report.findings
        return set(seen), report.interface

    model = models.classifier()
    first, wider = (
        cpu.outcome(model, shapes={"x": f"1x3x16x16,1x3x16x16,{n}x3x16x16"}) for n in (2, 3)
    )
    seen, interface = phases(first.engine, first.report)
    assert ("load" in seen, interface) == (False, first.report.interface)
    seen, interface = phases(wider.engine, first.report)
    assert ("load" in seen, interface) == (True, wider.report.interface)


def test_references_stay_valid_when_a_file_that_is_no_sample_changes(cpu, tmp_path):
    photos = pictures(tmp_path / "photos", 2)
    spec = cpu.spec(None, samples=photos)
    key = reference_key(spec, None)
    (photos / "labels.txt").write_text("cat")
    assert reference_key(spec, None) == key
    pictures(photos, 1, seed=1)
    assert reference_key(spec, None) != key
