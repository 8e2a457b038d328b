"""Made-up runs for the tests of the reports."""

from specrun.backends.base import BackendInfo
from specrun.judging.result import Result
from specrun.report.jsonl import write_results
from specrun.report.run import Run

HOSTILE = (
    '</script><script>window.hacked=1</script><img src=x onerror="window.hacked=1">[red]a[/red]\x1b[31m\x00`|*b*]]>'
)
SPELT_OUT = HOSTILE.replace("\x1b", "\\x1b").replace("\x00", "\\x00")


def result(name, outcome="passed", backend="torch", *, cause=None, ops=("matmul",), parameters=None, **fields):
    labels = f"[{'-'.join(parameters.values())}]" if parameters else ""
    made = Result(f"t.yaml::{name}{labels}", backend, outcome, ops=ops, parameters=parameters or {}, **fields)
    made.dtype = made.dtype or made.parameters.get("dtype", "float32")
    if outcome in ("failed", "crashed", "xfailed"):
        made.rerun, made.message = f"specrun {made.id}", made.message or "it is wrong"
    if cause:
        made.checks = [{"check": "accurate", "output": "y", "status": "failed", "cause": cause}]
    return made


def run_of(*results, version="2.13", complete=True, **header):
    infos = {
        name: BackendInfo(name, hardware="card", simulated=name.startswith("sim"), versions={"torch": version})
        for name in dict.fromkeys(x.backend for x in results)
    }
    run = Run.starting(infos, **{"planned": len(results), **header})
    run.results, run.complete = list(results), complete
    return run


def saved(path, *results, **keywords):
    write_results(path, run_of(*results, **keywords))
    return path


def hostile_run():
    """With the hostile text in every place that a user's text reaches."""
    run = run_of(
        result(HOSTILE, "failed", message=HOSTILE, source=HOSTILE, ops=(HOSTILE,)),
        result("known", "xfailed", known_failure=HOSTILE, cause=HOSTILE),
        result("skip", "skipped", HOSTILE, message=HOSTILE),
    )
    finding = {"topic": HOSTILE, "subject": HOSTILE, "value": 1, "text": HOSTILE}
    run.probes = [{"format": 1, "backend": "torch", "title": HOSTILE, "findings": [finding]}]
    return run
