"""What a command checks about its data before it runs any job.

Commands that only read results do not check, so that what is stored can always be opened.
"""

from seqmill.engine.plan.checks.bundled_data import hold_to_bundle
from seqmill.engine.plan.checks.moved_splits import refuse_moved_test_sets
from seqmill.engine.plan.checks.shared_data import keep_splits_apart
from seqmill.engine.plan.config.source import ConfigSource as ConfigSource
from seqmill.engine.plan.plan import Plan
from seqmill.engine.plan.registry import KnownConfig


def check_data(plan: Plan, config: KnownConfig) -> None:
    """Raises a UserError, or gives jobs the options for the checks that only they can make."""
    hold_to_bundle(plan)
    refuse_moved_test_sets(plan, config)
    keep_splits_apart(plan)
