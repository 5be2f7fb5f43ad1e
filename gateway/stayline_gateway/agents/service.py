"""What a gateway does with agents: it checks and stores those that are pushed, and opens calls with them."""

import asyncio
import copy
import dataclasses
import logging
import random
from collections.abc import Awaitable, Callable, Sequence

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from stayline.agents.catalog import AgentHistory
from stayline.agents.definition import AgentDefinition, AgentWarning
from stayline.agents.names import AgentId
from stayline.agents.reader import AgentFile
from stayline.agents.testing import AgentOutline, AgentTest
from stayline.domain.agents import ToolCredentials
from stayline.domain.config import ConfigPatch, SemanticVad, Team
from stayline.domain.errors import CallError, Problem, Refusal
from stayline.domain.limits import MAX_TEAM_AGENTS
from stayline.domain.rights import tool_rights
from stayline.domain.rights.locking import only_formats
from stayline.runtime.cipher import Cipher
from stayline.store.agents import keep_knowledge
from stayline.store.redis.shards import Store
from stayline_gateway.agents import testing
from stayline_gateway.agents.checks import check_team, check_workers
from stayline_gateway.agents.repository import AgentRepository, StoredAgent
from stayline_gateway.agents.team import check_known, member_settings
from stayline_gateway.agents.tool_access import ToolAccess
from stayline_gateway.auth.access import Grant
from stayline_gateway.auth.tenant import Tenant

log = logging.getLogger(__name__)

AGENT_UNAVAILABLE = Problem(
    "agent_unavailable", "This agent cannot take calls: the gateway's log says why.", "server_error"
)


class AgentService:
    def __init__(self, store: Store, tool_access: ToolAccess, cipher: Cipher, default_model: str | None = None) -> None:
        self.repository = AgentRepository(store)
        self._store, self._tool_access, self._cipher, self._default_model = store, tool_access, cipher, default_model

    async def check(self, tenant: Tenant, file: AgentFile) -> list[AgentWarning]:
        """Raise `Refusal` for what would keep the agent from taking calls. Its `param` is a place in the document."""
        definition, warnings = file.definition, list(file.warnings)
        for problem in self._tool_access.problems(tenant, definition):
            raise Refusal(problem.code, problem.message, problem.param)
        key_id = None
        if self._credentials(tenant, [definition]) or definition.agent.has_secret_parameters:
            key_id = self._cipher.key_ids()[0]
        warnings += await check_workers(self._store, definition, self._default_model, key_id)
        snapshot, others = await self.repository.snapshot(tenant), {}
        for agent in map(snapshot.get, snapshot.names):
            others[agent.name] = await self.repository.definition(agent, agent.history.version)
        warnings += check_team(definition, others)
        if present := others.get(file.name):
            for name, default in definition.variables_for().items():
                if default is None and present.variables_for().get(name, "") is not None:
                    message = f"`{name}` is now required: a call that does not give it will be refused."
                    warnings.append(AgentWarning("new_required_variable", message, f"variables.{name}"))
        if (first := next(definition.endpoints(), None)) and not self._tool_access.keys_for(tenant, definition):
            message = "The requests of HTTP tools will not be signed, since the tenant has no webhook secret."
            warnings.append(AgentWarning("unsigned_requests", message, f"{definition.place_of(first[0])}.http"))
        if definition.public and tenant.public_prefix is None:
            message = (
                "Of the bare keys, only the first can have public agents: move this key into the file of --tenants."
            )
            warnings.append(AgentWarning("no_public_id", message, "public"))
        return warnings

    async def release(self, tenant: Tenant, agent: StoredAgent, edit: Callable[[AgentHistory], None]) -> StoredAgent:
        """Promote or roll back, but not to a version whose URLs or secrets have been withdrawn since its push."""
        edit(trial := copy.deepcopy(agent.history))
        for problem in self._tool_access.problems(tenant, await self.repository.definition(agent, trial.version)):
            raise Refusal(problem.code, f"Version {trial.version} could take no calls. {problem.message}", "version")
        return await self.repository.change(agent, edit)

    async def settings_for(self, grant: Grant, asked: ConfigPatch) -> ConfigPatch:
        """What a call opens with, where `asked` names an agent as its model. Raise `Refusal` or `CallError`.

        Only what belongs to the connection is taken from `asked`, such as its audio formats.
        """
        if grant.test_team:
            for member in grant.test_team:
                self._check_usable(grant.tenant, member)
            return self._settings(grant, asked, grant.test_team)
        # One draw picks every member's version, so that versions which share a release stay together.
        wanted, draw = AgentId.parse(asked.requested_model or ""), random.random()
        snapshot = await self.repository.snapshot(grant.tenant, may_be_stale=True)
        try:
            first = await self._definition(grant.tenant, snapshot.get(wanted.name), draw, wanted.version)
        except Refusal as refusal:
            # A client secret's holder is not told what else the tenant has.
            message = f"There is no agent '{wanted}'." if grant.secret else refusal.problem.message
            raise Refusal("model_not_found", message, "model") from None
        self._check_usable(grant.tenant, first)
        team, left_out = await self._team(
            grant.tenant, first, lambda name: self._definition(grant.tenant, snapshot.get(name), draw)
        )
        for reason in left_out:
            log.warning("%s", reason)
        names = {name for member in team for name in (member.agent.name, *member.targets())}
        histories = filter(None, map(snapshot.history_of, names))
        check_known(grant.variables, {*first.variables, *(name for each in histories for name in each.variable_names)})
        return self._settings(grant, asked, team)

    async def prepare_test(
        self, grant: Grant, model: str, test: AgentTest
    ) -> tuple[list[AgentDefinition], AgentOutline]:
        """The team for the calls of a test's client secret. Nothing changes for any other call.

        A test must be repeatable, so it gets the version that is released, and never a candidate by chance.
        """
        tenant, wanted = grant.tenant, AgentId.parse(model)
        files, snapshot = await asyncio.to_thread(testing.read_files, test), await self.repository.snapshot(tenant)

        async def find(name: str, version: int | None = None) -> AgentDefinition:
            if name in files and not version:
                return testing.for_test(files[name].definition, test)
            return testing.for_test(await self._definition(tenant, snapshot.get(name), 1, version), test)

        for name, file in files.items():
            definition = await find(name)
            with testing.within_file(name):
                await self.check(tenant, dataclasses.replace(file, definition=definition))
            if file.knowledge:
                await keep_knowledge(self._store, tenant.name, definition.agent.knowledge, file.knowledge)
        first = await find(*wanted)
        for problem in self._tool_access.problems(tenant, first):
            raise Refusal(problem.code, problem.message)
        team, left_out = await self._team(tenant, first, find)
        check_known(grant.variables, {name for member in team for name in member.variables})
        return team, testing.outline_of(team, test, left_out)

    def _check_usable(self, tenant: Tenant, definition: AgentDefinition) -> None:
        for problem in self._tool_access.problems(tenant, definition):
            log.error("The agent %s cannot take calls: %s", definition.agent.name, problem.message)
            raise CallError(AGENT_UNAVAILABLE)

    def _settings(self, grant: Grant, asked: ConfigPatch, team: Sequence[AgentDefinition]) -> ConfigPatch:
        tenant, first = grant.tenant, team[0]
        members = member_settings(
            team, grant.variables, is_phone=asked.phone is not UNSET, is_outbound=asked.is_outbound is True
        )
        settings = members[first.agent.name]
        if asked.phone is UNSET:  # A phone's formats are its carrier's.
            settings = only_formats(asked, only_formats(first.settings, settings))
        if asked.live and settings.turn_detection is UNSET:
            settings = replace(settings, turn_detection=SemanticVad())
        return replace(
            settings,
            duplex=asked.duplex,
            live=asked.live,
            is_outbound=asked.is_outbound,
            remote_number=asked.remote_number,
            tool_rights=tool_rights.for_holder_of(settings, tenant.tool_servers),
            team=Team(members, grant.metadata or {}, self._credentials(tenant, team)),
        )

    async def variables_of(self, tenant: Tenant, wanted: AgentId) -> dict[str, str | None]:
        """The variables that a call takes, its hand-offs' too. Each has its default, or None if it must be given."""
        snapshot = await self.repository.snapshot(tenant)
        released = 1.0  # No candidate's share reaches this draw.
        first = await self._definition(tenant, snapshot.get(wanted.name), released, wanted.version)
        variables = dict(own := first.variables_for())
        team, _ = await self._team(tenant, first, lambda name: self._definition(tenant, snapshot.get(name), released))
        for member in team:
            for name, default in member.variables_for().items():
                if name not in variables or (default is None and name not in own):
                    variables[name] = default
        return variables

    async def _definition(
        self, tenant: Tenant, agent: StoredAgent, draw: float, version: int | None = None
    ) -> AgentDefinition:
        definition = await self.repository.definition(agent, version or agent.history.version_for(draw))
        if (digest := definition.agent.knowledge) and agent.owner != tenant.name:
            return definition.with_agent(knowledge=f"{agent.owner}/{digest}")
        return definition

    async def _team(
        self, tenant: Tenant, first: AgentDefinition, find: Callable[[str], Awaitable[AgentDefinition]]
    ) -> tuple[list[AgentDefinition], list[str]]:
        """The nearest agents first, and why any others are left out. The call may never need those."""
        team, seen, left_out = [first], {first.agent.name}, []
        for name in (name for member in team for name in member.targets() if name not in seen):
            seen.add(name)
            try:
                if len(team) == MAX_TEAM_AGENTS:
                    raise Refusal("invalid_value", f"A call may reach {MAX_TEAM_AGENTS} agents.")
                other = await find(name)
                problem = next(self._tool_access.problems(tenant, other), None)
                if fault := problem.message if problem else first.conflict_with(other):
                    raise Refusal("invalid_value", fault)
                team.append(other)
            except Refusal as refusal:
                left_out.append(f"A call to {first.agent.name} cannot be handed off to {name}: {refusal}")
        return team, left_out

    def _credentials(self, tenant: Tenant, team: Sequence[AgentDefinition]) -> str:
        credentials = self._tool_access.credentials(tenant, team)
        # Even empty ones show, as the call opens, whether its worker can decrypt the keys of a secret parameter.
        if credentials == ToolCredentials() and not any(member.agent.has_secret_parameters for member in team):
            return ""
        return self._cipher.encrypt(msgspec.json.encode(credentials))
