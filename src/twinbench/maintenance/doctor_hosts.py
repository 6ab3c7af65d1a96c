"""`doctor --hosts`: what each host lacks for `bench --hosts`, and how to add it."""

from twinbench import backends
from twinbench.building.environment import Environment
from twinbench.core.errors import TwinbenchError
from twinbench.core.parallel import for_each
from twinbench.fleet import remote, visit
from twinbench.fleet.hosts import Host, parse
from twinbench.fleet.protocol import Findings
from twinbench.maintenance.doctor import Finding


def examine(names: str, env: Environment, backend: str | None) -> list[Finding]:
    hosts = parse([names])
    locked = env.saved_lock()
    arch = locked.arch if locked else env.arch
    names_by_id: dict[str, str] = {}

    def of(host: Host) -> list[Finding]:
        try:
            with remote.opened(host) as answering:
                greeting = answering.greeting
                answering.require_arch(arch)
                sent = answering.ask(Findings, "doctor", *filter(None, [backend])).findings
            if (first := names_by_id.setdefault(greeting.host_id, host.name)) != host.name:
                raise TwinbenchError(f"it has the same id as {first}", visit.SAME_ID_HINT)
        except TwinbenchError as error:
            return [Finding(host.name, error.message, error.hint, blocks=True)]
        # A backend that is missing matters only if it would be used, and then it blocks.
        optional = {f"{name} backend" for name in backends.REGISTRY}
        own = [
            finding
            for finding in map(Finding._make, sent)
            if finding.blocks or not (finding.remedy and finding.subject in optional)
        ]
        return [
            Finding(host.name, f"twinbench {greeting.version} on {greeting.arch} answers over SSH"),
            *(finding._replace(subject=f"{host.name}, {finding.subject}") for finding in own),
        ]

    return [finding for found in for_each(of, hosts, len(hosts)) for finding in found]
