"""`nextbatch check`."""

import json
import os
import sys
from argparse import Namespace
from typing import Any

from nextbatch import frameworks
from nextbatch.checking import check
from nextbatch.cli.load_flags import flags_of, load_keywords
from nextbatch.cli.messages import say, with_flags
from nextbatch.cli.open_data import open_data
from nextbatch.contract import Finding, Spec
from nextbatch.contract.losses import named_loss
from nextbatch.contract.report import report_text
from nextbatch.core.errors import DataError


def run(arguments: Namespace) -> int:
    model = _model(arguments)  # first, since a mistake here should not wait for a scan
    report = check(open_data(load_keywords(arguments)), model=model, loss=arguments.loss)
    if arguments.json:
        content = {
            "ok": report.ok,
            "problems": [_as_json(finding) for finding in report.problems],
            "adaptations": [_as_json(finding) for finding in report.adaptations],
            "notes": [_as_json(finding) for finding in report.notes],
        }
        print(json.dumps(content, indent=2))
    else:
        say(report_text(report, lambda finding: with_flags(finding, finding.fix)), sys.stdout)
    return 0 if report.ok else 1


def _model(arguments: Namespace) -> Any:
    if arguments.loss is not None:
        named_loss(arguments.loss)  # a misspelt loss is a wrong call, not a misfit
    if arguments.model is None:
        return Spec(arguments.input, arguments.output, arguments.loss, arguments.dtype or "float32")
    if arguments.output is not None or arguments.dtype is not None:
        raise DataError.of("a saved model has its own shapes and dtype", fix="leave out --output and --dtype")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    return frameworks.load_model(arguments.model)


def _as_json(finding: Finding) -> dict[str, Any]:
    return {
        "where": finding.where,
        "cause": finding.cause,
        "fix": finding.fix or None,
        "flags": flags_of(finding.fix),
    }
