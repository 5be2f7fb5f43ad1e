"""Whose each of our numbers is, and who answers it, by the phone file and the tenants."""

import logging

from stayline.agents.phone import PhoneOptions
from stayline.agents.variables import PHONE_VARIABLES, UNKNOWN_NUMBER
from stayline.domain.errors import CallError, Refusal, StartupError, StoreError
from stayline.domain.validation import shorten
from stayline.values.phone_numbers import canonical
from stayline_gateway.auth.access import Grant
from stayline_gateway.auth.dialing import e164
from stayline_gateway.auth.tenant import Tenant
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.opening import CONNECT_WAIT_S
from stayline_gateway.store_errors import problem_of, store_deadline
from stayline_gateway.transports.phone.agents import Directory, PhoneAgent

log = logging.getLogger(__name__)


class NumberOwners:
    def __init__(self, context: GatewayContext, directory: Directory) -> None:
        self._context, self._directory, self._tenants = context, directory, context.access.tenants

    def check_tenants(self) -> None:
        """Raise `StartupError` if the phone file has a number whose calls would be no tenant's, or another's."""
        tenants, directory = self._tenants, self._directory
        known = f"The tenants are {shorten(', '.join(each.name for each in tenants), 400)}."
        for number, agent in [("", directory.default), *directory.numbers.items()]:
            named, listing = tenants.owner_of(agent.tenant), tenants.answering(number)
            if agent.tenant and not named:
                raise StartupError(f"The phone file names the tenant {agent.tenant!r}, which there is not. {known}")
            if named and listing and named is not listing and agent.tenant != directory.default.tenant:
                raise StartupError(f"The number {number} is given to both {named.name!r} and {listing.name!r}.")
            if number and not self.tenant_for(number):
                raise StartupError(f"The number {number} needs a `tenant` in the phone file. {known}")
        if not (directory.numbers or self.tenant_for("") or any(each.numbers for each in tenants)):
            raise StartupError(f"Phone calls need a `tenant` in --phone-file, or `numbers` in --tenants. {known}")

    async def check_agents(self) -> None:
        """Warn of each stored agent in the phone file that could not answer now. It may yet be pushed."""
        for number, agent in [("", self._directory.default), *self._directory.numbers.items()]:
            if agent.stored_agent and self._context.agents and (tenant := self.tenant_for(number)):
                variables = {**dict.fromkeys(PHONE_VARIABLES, UNKNOWN_NUMBER), **agent.variables}
                try:
                    async with store_deadline(CONNECT_WAIT_S):
                        await self._context.agents.settings_for(Grant(tenant, variables=variables), agent.settings)
                except (Refusal, CallError, StoreError) as error:
                    log.warning("Callers of %s would hear busy: %s", number or "any number", problem_of(error).message)

    def tenant_for(self, number: str) -> Tenant | None:
        named = self._directory.agent_for(number).tenant
        by_phone_file = self._tenants.owner_of(named) if named else self._tenants.only
        return self._tenants.answering(canonical(number)) or by_phone_file

    def agent_for(self, number: str, tenant: Tenant | None) -> PhoneAgent:
        agent = self._directory.agent_for(number)
        if named := tenant and tenant.number_agents.get(canonical(number)):
            return agent.amended({"model": named.model}, PhoneOptions(), None)
        return agent

    def is_listed(self, number: str) -> bool:
        return canonical(number) in self._directory.numbers or bool(self._tenants.answering(canonical(number)))

    def listed_for(self, tenant: Tenant) -> list[str]:
        """The tenant's whole numbers, each with its `+`."""
        listed = sorted({*tenant.numbers, *self._directory.numbers})
        return [whole for each in listed if self.tenant_for(each) is tenant and (whole := whole_number_in(each))]


def whole_number_in(party: str) -> str:
    """The number in a carrier's `From` or `To`, with its `+`. Empty if it is withheld, an extension or a name."""
    try:
        return e164(f"+{canonical(party).partition(';')[0]}")
    except ValueError:
        return ""
