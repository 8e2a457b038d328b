"""How often `accurate` fails a sound result, over drawn cases of varied programs, sizes and data.

    python benchmarks/false_alarms.py --cases 100000 --backend numpy --backend torch --backend sim:h100 --out alarms/

Each failure is listed. On `numpy` and the simulated cards it is a false alarm. On a framework it may be a real fault,
which exact arithmetic must decide. So is each case that only the control run has kept from failing.
The cases are drawn without steering, so the share of inconclusive ones is not flattered.
"""

import argparse
import itertools
import time
from collections import Counter
from pathlib import Path

from specrun.backends.registry import load_backend
from specrun.checks.sharpness import MISJUDGED
from specrun.engine.judge import run_case
from specrun.hunt.cases import Generator, Scope
from specrun.judging.symptom import headline
from specrun.shrink.reduction import shrink
from specrun.shrink.search import NotShrunkError
from specrun.spec.printing import print_spec


def is_alarm(result):
    return result.is_wrong or MISJUDGED in result.message


def measure(name, options):
    backend, start = load_backend(name), time.process_time()
    scope = Scope(options.op, moderate=not options.extreme, most_work=options.work)
    outcomes, inconclusive = Counter(), Counter()
    for case in itertools.islice(Generator(options.seed, backend.info, scope), options.cases):
        result = run_case(case, backend)
        outcomes[result.outcome] += 1
        if result.outcome == "inconclusive":
            inconclusive[case.program.op_names[0] if len(case.program.op_names) == 1 else "programs"] += 1
        if is_alarm(result):
            inputs = ", ".join(f"{x.type} {x.source.structure}" for x in case.inputs)
            print(
                f"{name} {case.name}: {' '.join(case.program.op_names)} on {inputs}\n    {headline(result)}", flush=True
            )
        if options.out and (is_alarm(result) or (result.outcome == "inconclusive" and options.inconclusive)):
            save(case, result, backend, options)
    ran = outcomes.total() - outcomes["skipped"]
    print(
        f"{name}: {outcomes['failed']:,} of {ran:,} fail, {outcomes['inconclusive'] / max(ran, 1):.2%} are inconclusive"
    )
    print(f"  {outcomes['skipped']:,} skipped; {outcomes.total() / (time.process_time() - start):,.0f} to a CPU second")
    print(f"  inconclusive: {', '.join(f'{op} {count}' for op, count in inconclusive.most_common(12))}")


def save(case, result, backend, options):
    stem = f"{result.outcome}-{backend.info.name.replace(':', '_').replace('/', '_')}-{options.seed}-{case.name}"
    if result.is_wrong and options.shrink:
        try:
            case = shrink(case, result, backend.info, lambda x: run_case(x, backend), options.shrink).case
        except NotShrunkError as reason:
            print(f"    not shrunk: {reason}")
    options.out.mkdir(parents=True, exist_ok=True)
    print_spec(case, stem, headline(result), most_listed=64).save(options.out / f"{stem}.yaml")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", action="append", help="repeatable; by default numpy")
    parser.add_argument("--cases", type=int, default=2000, help="for each backend")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--op", action="append", default=[], help="only programs that start with it; repeatable")
    parser.add_argument("--work", type=int, default=1 << 17, help="the most elements in a case")
    parser.add_argument("--extreme", action="store_true", help="with special values, and both ends of each range")
    parser.add_argument("--out", type=Path, help="a folder for the spec of each failure")
    parser.add_argument("--inconclusive", action="store_true", help="write the inconclusive cases there too")
    parser.add_argument("--shrink", type=float, default=0, metavar="SECONDS", help="shrink each failure first")
    options = parser.parse_args()
    for name in options.backend or ["numpy"]:
        measure(name, options)
