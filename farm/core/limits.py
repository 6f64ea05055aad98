"""Every stated limit. The manual gives them, most in docs/limits.md."""

KIB = 1024
MIB = 1024 * KIB
DAY_MS = 86_400_000

FLOW_FILE_BYTES = 16 * MIB
STEPS = 20_000
RUN_STEPS = 100_000  # of one run, with all its items and child flows
RUN_VALUES_BYTES = 128 * MIB  # what all of a run's expressions give, with each child's parameters and each question
KEEP_GLOBS = 1000  # different ones in a run, since every attempt is told them all
FLOW_DEPTH = 8  # flows within flows
NESTING = 64
FLOW_VALUES = 1_000_000  # keys and values of a flow, with its aliases and `defaults` written out
FLOW_CHARACTERS = 32 * MIB  # its text, likewise
PARAMS_BYTES = 4 * MIB  # the values of one flow's parameters, as JSON
SANDBOX_GRANTS = 200  # the hosts of one list, and likewise the paths
SETUP_INPUTS = 200  # globs
SERVICES = 16  # of one step, with its flow's
NODES = 1000  # of a workflow
IMPORTED_WORKFLOWS = 200
INSTRUCTION_FILE_BYTES = 1 * MIB  # that an import copies
NAME_CHARACTERS = 512  # an id, name, label, CLI or model

OUTPUT_TAIL_BYTES = 64 * KIB
OUTPUT_BYTES = 1 * MIB
INPUT_BYTES = 16 * MIB
EXPRESSION_BYTES = 16 * MIB  # what one step's expressions read, and what they give, items and all
EXPRESSION_CHARACTERS = 10_000
EXPRESSION_NESTING = 30  # what the library's parser always takes
EXPRESSION_ITERATIONS = 10_000  # of all the loops of one expression; fixed by the library
EXPRESSION_COMPUTED_MAPS = 8
EXPRESSION_CPU_SECONDS = 5  # for all those of one step
EXPRESSION_MEMORY_BYTES = 1024 * MIB
DIAGNOSTIC_BYTES = 16 * KIB
LOG_BYTES = 64 * MIB
ARGUMENT_BYTES = 128 * KIB  # Linux's, for one argument or one variable
AGENT_EVENT_BYTES = 32 * MIB
ARTIFACTS = 10_000
SCHEMA_CHECK_SECONDS = 30
LEAST_MEMORY_BYTES = 16 * MIB  # of a `memoryLimit`
STEP_PROCESSES = 4096  # with their threads
SETUP_SECONDS = 3600
SERVICE_READY_SECONDS = 300  # for each
SERVICE_STOP_SECONDS = 5  # between SIGTERM and SIGKILL
SERVICE_LOG_BYTES = 1 * MIB  # of each start, in the attempt's log
SERVICE_TAIL_BYTES = 4 * KIB
SETUP_HOSTS = 200  # kept for one repository
SANDBOX_REFUSALS = 20  # of each kind, noted for one attempt

DEATHS_PER_STEP = 5
HAND_BACKS_PER_STEP = 20  # with no outcome between them
VISIT_RETRIES = 2  # after a visit that broke, before a person is asked
FEED_EVENTS = 5000
REPORT_CORRECTIONS = 3  # within one attempt
REPORT_BYTES = 256 * KIB  # of the reply that holds it
REPORT_FIELD_CHARACTERS = 16_000  # of each field of feedback, in a prompt
PROMPT_PART_CHARACTERS = 64_000  # of a ticket's body or a quoted reply, in a prompt
COMMENT_CHARACTERS = 60_000
MESSAGE_CHARACTERS = 32_000
MESSAGES_PER_STEP = 100
REQUEST_BYTES = 64 * MIB
REQUEST_VALUES = 4_000_000  # the largest flow, with every key that the loader fills in, and the largest parameters
RUNS_LISTED = 10_000
TICKETS_LISTED = 10_000
SLOTS = 1024
RETENTION_DAYS = 36_500
CONVERSATION_FILES = 10_000  # of one sandboxed step, for `farm open`
CONVERSATION_BYTES = 1024 * MIB

PACK_BYTES = 2048 * MIB  # what one submit or one step adds to the store, compressed
GIT_STATE_BYTES = 1024 * MIB  # a sandbox's git directory, less its objects
OBJECTS_ASKED = 20_000  # git objects that one request names
REPOSITORY_ANSWER_SECONDS = 30  # to list a ticket's branch; its walk waits for that long at most
REPOSITORY_FETCH_SECONDS = 600
COMMIT_BODY_CHARACTERS = 600  # of farm's own
SIGNING_SECONDS = 10  # for one commit, on the coordinator

RECORDED_IGNORED_FILES = 2_000  # whose content is kept for a reset, or to undo a reviewer's writes on a worker
RECORDED_IGNORED_BYTES = 64 * MIB
REVIEW_PART_BYTES = 96 * KIB  # of the task, the reply or the change, in a reviewer's prompt; the rest is in a file

MODEL_REQUEST_BYTES = 64 * MIB
MODEL_REQUEST_VALUES = 2_000_000  # counted by commas and opening brackets, before it is parsed
MODEL_EVENT_BYTES = 8 * MIB  # of one event, or one whole answer, that is read for its usage
MODEL_CALLS_AT_ONCE = 16  # of one sandboxed agent; more wait

NOTICE_CHARACTERS = 1000  # of each name, error or question in a notice
NOTICE_SECONDS = 10  # for one try
TIMED_PARTS = 500  # of each kind, in the trace of one attempt
TIMED_NAME_CHARACTERS = 100
OUTBOX_TRIED_HOURS = 24
OUTBOX_KEPT_DAYS = 7
SPEND_KEPT_DAYS = 400  # by flow
OVERDUE_MS = 15 * 60_000  # after which a person is told of a ticket's write that keeps failing
JOBS_AT_ONCE = 4  # writes to one repository's tracker, and likewise pushes to its git host

ADDED_NAME_CHARACTERS = 128  # of a flow that is added, whose name is part of a URL
EVENT_BYTES = 1 * MIB
ARRIVING_EVENT_BYTES = 64 * MIB  # of all the events that one coordinator is receiving
EVENT_ARRIVAL_SECONDS = 10
WAITING_EVENTS = 10_000  # of one flow, whose runs have not started
TRIGGERED_RUNS = 100  # of one flow, live at once
DEDUPE_DAYS = 90

TRACKER_SECONDS = 30  # for one request, or one command of `bd`
TRACKER_REPLY_BYTES = 64 * MIB
LANDING_CANDIDATES = 20  # that are tested side by side for one base; a failure wastes the tests of all behind it
CHECKS_MS = 2 * 3_600_000  # that a pull request's checks may stand still, before a person is told
WEBHOOK_SKEW_SECONDS = 60  # between a signed timestamp and now
WAITING_WEBHOOKS = 10_000  # of one repository, stored and not yet handled
STARTS_BY_SIGNAL = 10  # attempts of one walk, after which no comment or prompt begins another
CONNECTING_SECONDS = 600  # for a person to follow the link of `repo connect`
TICKET_TEXT_CHARACTERS = 1 * MIB  # the title or the body of a new ticket in the built-in tracker
SETTING_CHARACTERS = 64 * KIB  # one value of `repo add --set`

SANDBOX_CONNECTIONS = 256  # that one program has open through the proxy; more wait their turn
SANDBOX_HOSTS = 100  # noted as reached, and as refused, for one attempt

DISK_TIGHT_BYTES = 2048 * MIB  # free, or a fifth of a small disk; below it caches give way
DISK_SHORT_BYTES = 512 * MIB  # or a tenth; below it a worker is sick
DISK_FULL_BYTES = 16 * MIB  # or a hundredth; below it a failure is put down to the disk
CACHE_BYTES = 10 * 1024 * MIB  # or a tenth: a worker's snapshots, and likewise its `unsaved/`
NOTICE_DAYS = 7  # before what may be somebody's work is removed
SHORT_NOTICE_DAYS = 1  # for `unsaved/`, where it is over its bound or the disk is short
BULK_NOTICE_MINUTES = 10  # for the largest unsaved files of a step that has filled the disk
BULK_BYTES = 1 * MIB  # of one such file
BULK_ENTRIES = 10_000  # of a folder that counts as one

LOCAL_WORKERS = 64
LOCAL_LOG_BYTES = 16 * MIB
