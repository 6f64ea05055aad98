"""Every stated limit. docs/limits.md lists them for users."""

KIB = 1024
MIB = 1024 * KIB

FLOW_FILE_BYTES = 16 * MIB
STEPS = 20_000
NESTING = 64
FLOW_VALUES = 1_000_000  # keys and values of a flow, with its aliases and `defaults` written out
FLOW_CHARACTERS = 32 * MIB  # its text, likewise
NAME_CHARACTERS = 512  # an id, name, label, CLI or model

OUTPUT_TAIL_BYTES = 64 * KIB
OUTPUT_BYTES = 1 * MIB
INPUT_BYTES = 16 * MIB
DIAGNOSTIC_BYTES = 16 * KIB
LOG_BYTES = 64 * MIB
ARGUMENT_BYTES = 128 * KIB  # Linux's, for one argument or one variable
AGENT_EVENT_BYTES = 32 * MIB
ARTIFACTS = 10_000
SCHEMA_CHECK_SECONDS = 30
SETUP_SECONDS = 3600

DEATHS_PER_STEP = 5
MESSAGE_CHARACTERS = 32_000
MESSAGES_PER_STEP = 100
REQUEST_BYTES = 64 * MIB
RUNS_LISTED = 10_000
SLOTS = 1024
RETENTION_DAYS = 36_500

PACK_BYTES = 2048 * MIB  # what one submit or one step adds to the store, compressed
OBJECTS_ASKED = 20_000  # git objects that one request names
REPOSITORY_FETCH_SECONDS = 600

RECORDED_IGNORED_FILES = 2_000  # whose content is kept for a reset, or to undo a reviewer's writes on a worker
RECORDED_IGNORED_BYTES = 64 * MIB
REVIEW_PART_BYTES = 96 * KIB  # of the task, the reply or the change, in a reviewer's prompt; the rest is in a file

LOCAL_WORKERS = 64
LOCAL_LOG_BYTES = 16 * MIB
