"""The tables as they are today. The migrations build them, and a test holds the two together."""

from sqlalchemy import (
    ARRAY,
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    DateTime,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Numeric,
    Table,
    Text,
    func,
    text,
)

metadata = MetaData()

# An index of the journal, for listing and finding runs. Each row follows from its run's entries.
runs = Table(
    "farm_runs",
    metadata,
    Column("id", Text(collation="C"), primary_key=True),
    Column("position", BigInteger, Identity(), nullable=False),
    Column("flow", Text, nullable=False),
    Column("key", Text),
    Column("started_by", Text, nullable=False),
    Column("started_at", DateTime(timezone=True), nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Column("ended_at", DateTime(timezone=True)),
    Column("holds_slot", Text),  # the concurrency key, while it holds one of its slots
    Column("retry_of", Text),
    CheckConstraint("(reason IS NULL) = (ended_at IS NULL)", name="farm_runs_end_has_reason"),
    Index("farm_runs_position", "position", unique=True),
    Index("farm_runs_key", "key", unique=True, postgresql_where=text("key IS NOT NULL")),
    Index("farm_runs_by_starter", "started_by", "position"),
    Index("farm_runs_by_status", "status", "position"),
    Index("farm_runs_by_flow", "flow", "position"),
    Index("farm_runs_retries", "retry_of", postgresql_where=text("retry_of IS NOT NULL")),
    Index("farm_runs_by_slot", "holds_slot", postgresql_where=text("holds_slot IS NOT NULL")),
)
RUN_IS_LIVE = runs.c.status.in_(("running", "waiting"))

journal = Table(
    "farm_journal",
    metadata,
    Column("run_id", Text(collation="C"), ForeignKey(runs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    # Not jsonb, which refuses NUL and reorders keys: outputs come back exactly as they were.
    Column("entry", JSON, nullable=False),
)

# The traces that are not wholly sent.
traces = Table(
    "farm_traces",
    metadata,
    Column("run_id", Text(collation="C"), ForeignKey(runs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("position", BigInteger, Identity(), nullable=False),
    Column("sent", Integer, nullable=False, server_default="0"),  # the receiver has the spans of so many entries
    Index("farm_traces_position", "position", unique=True),
)

# Numeric, since no sum of what workers report may overflow and stop the journal.
spend = Table(
    "farm_spend",
    metadata,
    Column("day", Date, primary_key=True),
    Column("digest", Text, primary_key=True),  # of the two names, which may be too long for an index
    Column("flow", Text, nullable=False),
    Column("step", Text, nullable=False),  # empty for the whole flow
    *(Column(name, Numeric, nullable=False) for name in ("tokens_in", "tokens_out", "dollars", "ms")),
)

# The walks' journal stands by itself, so that its index can be thrown away and made again.
walk_journal = Table(
    "farm_walk_journal",
    metadata,
    Column("walk_id", Text(collation="C"), primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("entry", JSON, nullable=False),
)

walks = Table(
    "farm_walks",
    metadata,
    Column("id", Text(collation="C"), primary_key=True),
    Column("repo", Text, nullable=False),
    Column("workflow", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("ticket_status", Text, nullable=False),  # the last that farm saw or set
    Column("status", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("branch", Text, nullable=False),
    Column("visits", Integer, nullable=False),
    Column("run", Text),  # of the visit under way
    Column("size", Integer, nullable=False),  # its entries
    Column("chores", Integer, nullable=False),  # those still to be done
    Column("started_at", BigInteger, nullable=False),
    Column("ended_at", BigInteger),
    Column("forgotten", Boolean, nullable=False, server_default="false"),  # its history has been removed
    Column("queue", Text),  # the base, while it is in the landing queue
    Column("joined_at", BigInteger),
    Column("awaits", Text),
    Index("farm_walks_by_key", "key"),
    Index("farm_walks_by_lower_key", text("lower(key)")),
    Index("farm_walks_listed", text("(ended_at IS NOT NULL)"), text("started_at DESC"), "key"),
    Index("farm_walks_open", "repo", postgresql_where=text("ended_at IS NULL OR chores > 0")),
)
WALK_IS_OPEN = walks.c.ended_at.is_(None) | (walks.c.chores > 0)  # it is under way, or has jobs left

workflows = Table(
    "farm_workflows",
    metadata,
    Column("name", Text, primary_key=True),
    Column("definition", Text, nullable=False),  # as JSON, without any repository's CLI
    Column("repos", ARRAY(Text), nullable=False),
    Column("added_by", Text, nullable=False),
    Column("added_at", BigInteger, nullable=False),
)

feed = Table(
    "farm_feed",
    metadata,
    Column("position", BigInteger, Identity(), primary_key=True),
    Column("event", JSON, nullable=False),
)

# A revoked token keeps its row, so that the name in a run's `started_by` never comes to mean somebody else.
tokens = Table(
    "farm_tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("digest", Text, nullable=False, unique=True),
    Column("created_at", DateTime(timezone=True), nullable=False),
    Column("revoked_at", DateTime(timezone=True)),
)

# Browsers that are signed in.
sessions = Table(
    "farm_sessions",
    metadata,
    Column("digest", Text, primary_key=True),  # of the cookie
    Column("holder", Text, nullable=False),  # the name of a token
    Column("expires_at", DateTime(timezone=True), nullable=False),
)

repositories = Table(
    "farm_repositories",
    metadata,
    Column("name", Text, primary_key=True),
    Column("url", Text, nullable=False),  # without its login
    Column("sealed_login", LargeBinary),
    Column("base", Text),  # the branch that runs start from; the repository's default if null
    Column("tracker", Text, nullable=False, server_default="local"),
    Column("cli", Text),
    Column("settings", JSON, nullable=False, server_default="{}"),  # as they were typed after --set
    Column("scope", Text),  # which tickets of which tracker; null for the built-in one
    Index("farm_repositories_scope", "scope", unique=True),
)

# The built-in tracker's. They outlive their repository's row, so that no key comes to mean another ticket.
tickets = Table(
    "farm_tickets",
    metadata,
    Column("repo", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("parent", Text, nullable=False),  # empty unless it is a mailbox
    Column("number", Integer, nullable=False),  # among those of its parent
    *(Column(name, Text, nullable=False) for name in ("title", "body", "status")),
    Column("labels", ARRAY(Text), nullable=False),
    Column("assignee", Text),
    Index("farm_tickets_by_lower_key", text("lower(key)")),
    Index("farm_tickets_by_parent", "repo", "parent", "number"),
)

ticket_comments = Table(
    "farm_ticket_comments",
    metadata,
    Column("position", BigInteger, Identity(), primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("repo", "key", "author", "text")),
    Index("farm_ticket_comments_by_ticket", "repo", "key"),
)

# What people's requests have made or changed there, so that a repeated request does nothing.
ticket_requests = Table(
    "farm_ticket_requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("repo", Text, primary_key=True),
    Column("key", Text, nullable=False),
)

# Up to when each repository's tracker has been polled for what people say.
cursors = Table(
    "farm_cursors",
    metadata,
    Column("repo", Text, primary_key=True),
    *(Column(name, BigInteger, nullable=False) for name in ("began", "reached")),
)

agent_sessions = Table(
    "farm_agent_sessions",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("repo", "key")),
    Column("session", Text, nullable=False),
    Column("stopped", Boolean, nullable=False),  # by the last thing said in it
    Column("at", BigInteger, nullable=False),
)

# What people have said to a ticket that waits for its walk.
early_words = Table(
    "farm_early_words",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("repo", "key", "id")),
    *(Column(name, Text, nullable=False) for name in ("by", "text")),
    Column("at", BigInteger, nullable=False),
)

installations = Table(
    "farm_installations",
    metadata,
    Column("account", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("user_id", "user_name")),
    Column("sealed", LargeBinary, nullable=False),  # its tokens
    Column("renew_at", BigInteger, nullable=False),
)

# The links of `repo connect`, by the hash of their `state`.
consents = Table(
    "farm_consents",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("repo", "redirect", "status", "detail")),
    Column("until", BigInteger, nullable=False),
)

# The jobs. A settled row was done if it has no error, and else given up. It stays for a while, so that its key does.
outbox = Table(
    "farm_outbox",
    metadata,
    Column("position", BigInteger, Identity(), primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("lane", Text, nullable=False),
    Column("payload", JSON, nullable=False),
    Column("created_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    Column("due_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    Column("failures", Integer, nullable=False, server_default="0"),
    Column("error", Text),
    Column("settled_at", DateTime(timezone=True)),
    Index("farm_outbox_waiting", "lane", "position", postgresql_where=text("settled_at IS NULL")),
)

# Times in these three are milliseconds by the coordinators' clocks, by which schedules and runs go too.
flows = Table(
    "farm_flows",
    metadata,
    Column("name", Text, primary_key=True),
    Column("definition", Text, nullable=False),  # as JSON, with its parameters
    Column("repository", Text),
    Column("ref", Text),
    Column("sealed_secret", LargeBinary, nullable=False),  # of its webhook; an HMAC needs it whole
    Column("added_by", Text, nullable=False),
    Column("added_at", BigInteger, nullable=False),
)

triggers = Table(
    "farm_triggers",
    metadata,
    Column("flow", Text, ForeignKey(flows.c.name, ondelete="CASCADE"), primary_key=True),
    Column("id", Text, primary_key=True),
    Column("position", Integer, nullable=False),
    Column("definition", Text, nullable=False),  # as JSON
    Column("event_type", Text),
    Column("due_at", BigInteger),  # its schedule's next time
    Column("planned_at", BigInteger),  # when that was worked out
    Column("skipped_at", BigInteger),  # its last time, if that started no run
    Column("heard_at", BigInteger),  # its last event
    Column("stale_at", BigInteger),  # when its silence will be too long
    Column("stale_since", BigInteger),  # when it became so
    Column("last_run", Text),
    Column("error", Text),
)

# The keys of events, which outlast their runs. An event itself is the payload of the job that starts its run.
events = Table(
    "farm_events",
    metadata,
    Column("run_id", Text(collation="C"), primary_key=True),  # chosen on arrival, so starting it twice is harmless
    Column("flow", Text, ForeignKey(flows.c.name, ondelete="CASCADE"), nullable=False),
    Column("trigger", Text, nullable=False),
    Column("digest", Text, nullable=False),  # of the trigger's id and the dedupe key
    Column("received_at", BigInteger, nullable=False),
    Index("farm_events_key", "flow", "digest", unique=True),
    Index("farm_events_by_age", "received_at"),
)

webhook_bodies = Table(
    "farm_webhook_bodies",
    metadata,
    Column("flow", Text, ForeignKey(flows.c.name, ondelete="CASCADE"), primary_key=True),
    Column("digest", LargeBinary, primary_key=True),
    Column("forge_type", Text),  # the type that a header gave it when it first came
    Column("run_id", Text),  # once it has started one, or has been a duplicate of one
)

# Each is a notice: from `due_at` on, what ended before these times is removed once it is past its retention.
retention = Table(
    "farm_retention",
    metadata,
    Column("due_at", DateTime(timezone=True), primary_key=True),
    *(Column(name, DateTime(timezone=True), nullable=False) for name in ("ended_before", "failed_before")),
)

# Whose commits are whose, on each branch that farm publishes: `farm.git.branch_record.BranchRecord`.
branch_records = Table(
    "farm_branch_records",
    metadata,
    Column("key", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    Column("record", JSON, nullable=False),
)
