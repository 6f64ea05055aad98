"""All that a package needs to add an agent CLI, a tracker or a forge. It may change between minor releases.

See docs/extending.md.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from farm.adapters.agents.access import (
    KEY_FROM_COMMAND,
    CannotSandbox,
    CliAccess,
    GatewayAddress,
    KeyCommand,
    Login,
    LoginEntry,
    ModelKey,
    ModelRoute,
)
from farm.adapters.agents.conversation import Conversation, Event, EventConversation, ProtocolError, Request, Usage
from farm.adapters.agents.kind import AgentKind, NoSuchProfile
from farm.adapters.forges.forge import Forge, NotMerged, Outdated
from farm.adapters.forges.kind import Address, ForgeKind, ForgeWithIssues
from farm.adapters.http.json_api import JsonApi
from farm.adapters.http.webhooks import WebhookFormat
from farm.adapters.trackers.kind import RepoConfig, TrackerKind
from farm.adapters.trackers.settings import COMMENT_KEYS, SERVER_KEYS, BadSetting, Trust
from farm.adapters.trackers.tracker import (
    Comment,
    Needs,
    NoTransition,
    Refused,
    Tracker,
    TrackerError,
    is_claimed,
    sanitized,
)
from farm.core.model.pull_request import Check, MergeRules, Proposal, PullRequest, PullReview, PullTexts, Remark
from farm.core.model.signals import Actor, Signal, WebhookDelivery
from farm.core.model.ticket import Statuses, Ticket
