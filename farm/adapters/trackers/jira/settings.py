"""What a repository's settings say of Jira."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from farm.adapters.trackers.credentials import Account, normal
from farm.adapters.trackers.settings import JIRA, BadSetting


@dataclass(frozen=True)
class Site:
    account: Account
    project: str
    component: str

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> "Site":
        account = Account.of(JIRA, settings, "", public=r"https://[\w-]+\.atlassian\.net", api="/rest/api/3")
        if not re.fullmatch(r"[A-Z][A-Z0-9_]*", project := settings.get("project", "").strip().upper()):
            raise BadSetting("say whose tickets are meant, by the key that begins their names: --set project=SHOP")
        return cls(account, project, settings.get("component", "").strip())

    @property
    def scope(self) -> str:
        return f"jira {normal(self.account.server)}/{self.project}/{self.component}".lower().removesuffix("/")
