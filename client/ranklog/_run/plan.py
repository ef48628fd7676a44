"""What a call of `init()` is going to do, from its arguments, the variables and the vendors' settings files."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from .._backends import installed
from .._backends.defaults import Defaults
from .._base import Setting, env, masking, patches, processes, wandb_compat
from .._capture import automatic
from .._contract import reduce_rules
from .._contract.protocol import RunSpec
from .._contract.records import Reducer
from .._launch import launchers, wrapper
from .._launch.launch import Launch
from .._launch.run_ids import Identity
from .._link.link import Link
from . import carried_config, specs
from .arguments import LONGEST_NAME, Arguments
from .mappings import fields_of
from .specs import Interception, Route


class Plan(Struct, frozen=True, kw_only=True):
    """`Plan.of` opens and finishes no run, so an argument that it refuses leaves the current run open."""

    arguments: Arguments
    interception: Interception | None
    """Set if the script has called another tracker, and not `ranklog.init()`."""
    launch: Launch
    route: Route
    name: str | None
    id_from_environment: Setting | None
    config: Mapping[Any, Any]
    capture: tuple[str, ...]
    reductions: Mapping[str, Reducer]
    """Those of RANKLOG_REDUCE, by pattern."""
    draft: RunSpec
    """The run's spec, but for its identity."""
    sources: Mapping[str, str]
    """The variable or file behind each field of the spec that came from one, for error messages."""

    @classmethod
    def of(cls, arguments: Arguments, interception: Interception | None) -> "Plan":
        arguments = arguments.checked()
        _check_variables_that_are_read_later()
        defaults = Defaults()
        id_from_environment = defaults.run_id() if arguments.id is None else None
        has_id = bool(arguments.id or id_from_environment or wrapper.has_made_up_id())
        wandb_compat.check_resume(arguments.resume, named=has_id)

        whole_config = {} if arguments.config is None else fields_of(arguments.config)
        config = wandb_compat.chosen_fields(whole_config, arguments.wandb_options)
        # A script may build the name from its config. It is masked now, since the ranks pass it to each other.
        carried_config.learn_secrets(config)
        name = masking.mask_label(arguments.name or defaults.text("name"), LONGEST_NAME)

        route = Route.find(Link.find(arguments.address, arguments.token), arguments)
        plan = cls(
            arguments=arguments,
            interception=interception,
            launch=_own_launch(arguments.rank),
            route=route,
            name=name,
            id_from_environment=id_from_environment,
            config=config,
            capture=automatic.choose(arguments.capture),
            reductions=reduce_rules.from_environment(),
            draft=specs.draft_of(arguments, route, defaults),
            sources=defaults.sources,
        )
        if interception is None and plan.draft.backends:  # an intercepted run's id at its vendor is not known yet
            plan._masked_and_checked(plan.draft)  # before an id is tied to a project that a backend refuses
        return plan

    @property
    def tracker(self) -> str | None:
        return self.interception.tracker if self.interception else None

    def spec_for(self, identity: Identity) -> RunSpec:
        """Raises if a backend would refuse it. They are asked again, since they judge its id too."""
        spec = specs.completed(self.draft, identity, self.route.link, self.launch, self.interception)
        return self._masked_and_checked(spec)

    def _masked_and_checked(self, spec: RunSpec) -> RunSpec:
        spec = carried_config.masked_labels(spec, self.route.secrets.texts)
        for name in spec.backends:
            installed.get(name).check(spec, self.sources)
        return spec


def _check_variables_that_are_read_later() -> None:
    """Or a bad value would surface in the middle of training, or at the exit."""
    patches.check()
    env.exit_wait()


def _own_launch(rank: int | None) -> Launch:
    """A pool's worker that calls `init()` runs a trial, and is rank 0 of that. Any other worker helps its parent."""
    launch = launchers.detect(rank)
    has_no_launcher = launch.launcher == "script"
    is_pool_worker = launch.worker and has_no_launcher and not launchers.is_data_worker()
    if is_pool_worker and not launchers.is_importing_main():
        return structs.replace(launch, worker=False, group=processes.current().key, rank=0)
    return launch
