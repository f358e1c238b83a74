"""Real traffic and the engines' memory on the daemon's page."""

from contextlib import closing, suppress

from tests.daemon.daemon import Daemon, save_model, until
from tests.page.browsing import MARKUP, assert_fits, assert_no_markup, card
from tests.page.test_dashboard import visit
from trt_agent_client import Model


def test_it_shows_calls_errors_and_memory_and_an_error_stays_text(page, expect, tmp_path):
    with closing(Daemon(tmp_path)) as daemon:
        daemon.configure(models={"net": {"rollback_if": {"p99": "40ms"}}}).start()
        engine = daemon.deploy(save_model(tmp_path / "net.onnx").read_bytes())["engine"]
        with Model("net", len, state_dir=daemon.state) as model:
            for number in range(8):
                with suppress(ValueError), model.use():
                    if number < 2:
                        raise ValueError(MARKUP)
            until(lambda: daemon.metric("application_calls_total") == 8)
            visit(page, daemon)

            application = card(page, "Application")
            expect(application.locator("td")).to_contain_text([engine, "1", "8", "2 (25%)"])
            expect(application).to_contain_text(MARKUP)
            expect(application).to_contain_text("a p99 over 40 ms")
            needed = f"{daemon.model()['active']['memory_bytes'] / 1024:.4g} KiB"
            expect(page.locator("#device")).to_contain_text(f"All engines{needed} of ")
            assert_no_markup(page)
            assert_fits(page)
