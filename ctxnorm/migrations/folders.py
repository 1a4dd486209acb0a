"""Result folders in the forms that earlier releases wrote."""

from typing import Any, ClassVar

from markupsafe import Markup

from ctxnorm.jobs.ablate.outline import Rule
from ctxnorm.jobs.ablate.result import AblationResult
from ctxnorm.jobs.ablate.verdict import HELPED, HURT, NO_EVIDENCE, SCALING_HELPED
from ctxnorm.report.result import Result
from ctxnorm.statistics.measures import CLASSIFY

_ANSWER_OF_FORMAT_1 = (
    "These verdicts are from an earlier rule, which could credit a meaningless context and miss a "
    "real one. Run the ablation again for today's answer."
)


class AblationOfFormat1(AblationResult):
    """An ablation that was judged without blind twins, and is explained by its own rule."""

    _rule: ClassVar[Rule] = Rule(
        meanings={
            HELPED: Markup("Better than both <code>none</code> and <code>control:global</code>."),
            HURT: "Worse than the better of them.",
            SCALING_HELPED: Markup(
                "Better than <code>none</code> only, as <code>control:global</code> is."
            ),
            NO_EVIDENCE: "The test cannot tell, which does not show that there is no effect.",
        },
        rivals="context-blind answers",
        questions={},
        controls=Markup(),
    )

    @property
    def twins(self) -> dict[tuple[str, str], str]:
        return {}


def upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    """A stored run.json, with the keys that its release did not write."""
    record = dict(record)
    # Only ablations were stored without their kind.
    if "kind" not in record:
        record["kind"] = AblationResult.kind
        record["options"] = {"task": CLASSIFY, "time": None} | record["options"]
    if record["format_version"] == 1:
        record["answer"] = {"text": _ANSWER_OF_FORMAT_1}
        record["design"] = {"measure": record["options"]["scoring"]} | record["design"]
    return record


def former_class(record: dict[str, Any]) -> type[Result] | None:
    """The class for a result that today's class of its kind would explain wrongly."""
    return AblationOfFormat1 if record["format_version"] == 1 else None
