"""What a repository's settings say of Linear."""

from collections.abc import Mapping

from farm.adapters.trackers.credentials import Account
from farm.adapters.trackers.settings import LINEAR, BadSetting, listed

SERVER = "https://api.linear.app"
CLIENT_ID, CLIENT_SECRET = "CLIENT_ID", "CLIENT_SECRET"  # the ends of their variables' names
CALLBACK = "/oauth/linear/callback"


def account_of(settings: Mapping[str, str]) -> Account:
    return Account.of(LINEAR, settings, SERVER, public=r"https://api\.linear\.app", api="/graphql")


def teams_of(settings: Mapping[str, str]) -> list[str]:
    if not (teams := listed(settings.get("teams", ""))):
        raise BadSetting("say whose issues are meant, by the keys that begin their names: --set teams=ENG,OPS")
    return teams


def scope_of(settings: Mapping[str, str]) -> str:
    """Another workspace, whose teams may have the same keys, has other variables."""
    account = account_of(settings)
    return "\n".join(sorted(f"linear {account.server} {account.variable}/{it}".lower() for it in teams_of(settings)))
