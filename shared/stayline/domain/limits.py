"""The limits that a caller can meet. `docs/limits.md` says what happens at each."""

KIB = 1024
MIB = 1024 * KIB

# One client event. Up to the frame limit it is refused with an error; past it, the socket closes with 1009.
MAX_EVENT_BYTES = 15 * MIB
MAX_FRAME_BYTES = 64 * MIB
# A JSON document of millions of tiny values takes seconds to parse, during which no other call is served.
MAX_JSON_VALUES = 100_000
MAX_TEXT_CHARS = 128 * KIB
MAX_ID_CHARS = 512
# A model's name goes into Redis keys, URLs and logs.
MODEL_NAME = r"[\w.:/@+-]{1,200}"
MAX_TENANTS, MAX_TENANT_KEYS = 1000, 64
MAX_SECRET_USES = 100_000
MAX_TOOLS = 128
MAX_LANGUAGES = 32
# How often a caller is asked again for one value, or for a yes or a no, before the tool call is given up.
MAX_TRIES = 3
# Nobody can check more values than this by ear. A call with more is given up, if it has to be read back.
MAX_READ_VALUES = 64
MAX_MCP_SERVERS = 16
# A text that is spoken as it stands, and what a recognizer is told to expect.
MAX_SPEECH_CHARS = 4096
MAX_HINT_CHARS = 4096
MAX_KEYWORDS, MAX_KEYWORD_CHARS = 100, 100
# JSON whose shape is the client's own: all tools together, or `extra_body`.
MAX_FREE_JSON_BYTES = 256 * KIB
MAX_FREE_JSON_DEPTH = 32

# A reference voice, as a data URL or as a file.
MAX_REF_AUDIO_BYTES = 8 * MIB
# What a streaming engine saves of a session, and the metrics that a model server reports of a response.
MAX_ENGINE_STATE_BYTES = 64 * KIB
MAX_METRICS_BYTES = 4 * KIB

# Images: how many one message or one prompt may have, and the pixels of one as it is sent.
MAX_IMAGES = 16
MAX_IMAGE_PIXELS, MAX_SENT_SIDE = 64_000_000, 65_535
# On a call, the pixels of any image but a baseline JPEG, which alone can be decoded at a fraction of its size.
MAX_WHOLLY_DECODED_PIXELS, MAX_JPEG_SCANS = 25_000_000, 100
# As it is stored and shown: its longer side, and its bytes. A camera's frame fits a data channel's message in base64.
MAX_IMAGE_SIDE, MAX_LOW_DETAIL_SIDE = 1536, 512
MAX_IMAGE_JPEG_BYTES, MAX_FRAME_JPEG_BYTES = 384 * KIB, 176 * KIB
# What one connection may send, on average, and how long an image may wait to be decoded.
IMAGES_PER_S, IMAGE_PIXELS_PER_S, IMAGE_BYTES_PER_S, IMAGE_WAIT_S = 4, 10_000_000, 2 * MIB, 10.0
# How long before a turn its frame may have come; the frames that a call holds; the images that wait for a stream.
MAX_VIEW_AGE_MS, MAX_HELD_FRAMES, MAX_UNFED_IMAGES = 3000, 4, 32
# A prompt has this many uploaded images, or all that were last sent together; and a frame for so many turns.
SHOWN_UPLOADS, FRAME_SHOWN_TURNS = 3, 3

MAX_OUT_OF_BAND_RESPONSES = 4
# The items of a response's own context.
MAX_CONTEXT_ITEMS = 512
MAX_CONTEXT_CHARS = 512 * KIB

# The burst that a rate limit allows, in seconds at that rate.
BURST_S = 30

# Input that no worker has read yet: about ten seconds of audio.
MAX_UNREAD_BYTES = 512 * KIB

MIN_TURN_MS = 100
MAX_TURN_MS = 300_000

# Turns whose audio is still needed, for their transcript or by an engine that hears audio.
MAX_HELD_TURNS = 16
MAX_HELD_MS = 600_000

# What Redis keeps so that a successor can rebuild that audio, with whatever else arrived in between.
MAX_RETAINED_INPUT_BYTES = 96 * MIB
MAX_INPUT_STREAMS = 256
MAX_INPUT_CHANGES = 1024

MAX_ITEMS = 4096
MAX_CONVERSATION_CHARS = 4 * MIB
# The latest speech of both sides, from which a retrieved item gets its audio.
MAX_RETAINED_SPEECH_MS = 60_000

# The output log, from which a resume is served. It ages only while a client is attached.
MAX_LOG_AGE_MS = 60_000
MAX_LOG_BYTES = 16 * MIB
# The sidebands of a call at one time, and how many that have left can still resume. Their log has the same size.
MAX_SIDEBANDS, MAX_KNOWN_SIDEBANDS = 16, 64
MAX_SIDE_LOG_AGE_MS = 360_000
# How long a hang-up waits for the assistant to finish.
MAX_GOODBYE_MS = 30_000
# What a record has besides the conversation: its timings, and the items that were deleted.
MAX_RECORD_EVENT_BYTES = 16 * MIB
# The images that are kept with one recorded call.
MAX_RECORDED_IMAGES = 2000
# The calls on one page of a list, and how many are looked at for it.
MAX_LISTED_CALLS, MAX_SCANNED_CALLS = 100, 2000
# A call's outcome: how long it is tried for, the most of the transcript that a model is shown, and its summary.
OUTCOME_WAIT_S = 600.0
MAX_OUTCOME_TRANSCRIPT_CHARS, MAX_SUMMARY_CHARS = 48_000, 600
# How far back an agent's statistics reach, and the stretches of time in one answer.
STATISTICS_DAYS, MAX_STATISTICS_BUCKETS = 400, 800
# After a call's last event, a process remembers for so long where its responses began and ended.
LOST_TAIL_S = 60.0

# The Responses API. A request's body is limited as an event is.
MAX_QUEUED_RESPONSES = 4096
MAX_QUEUED_RESPONSES_PER_KEY = 256
MAX_RESPONSE_S = 3600
MAX_RESPONSE_LOG_BYTES = 8 * MIB
MAX_RESPONSE_ITEMS = 1024
MAX_RESPONSE_READERS = 16
MAX_CHAIN_RESPONSES = 1024
MAX_CHAIN_BYTES = 16 * MIB
# Calls to tool servers in one response: the most that `max_tool_calls` may ask for, and its default.
MAX_SERVER_CALLS = 128
DEFAULT_SERVER_CALLS = 16
BODY_WAIT_S = 30.0
# A sound file to transcribe.
MAX_UPLOAD_BYTES, MAX_UPLOAD_S = 25 * MIB, 1800

# How long we wait: for a client's first message, for a worker to claim a new call, for a successor to a lost worker,
# for Redis to come back during a call, for a client to take our output, and for an engine's next step.
FIRST_MESSAGE_WAIT_S = 10.0
ADMISSION_WAIT_S = 3.0
WORKER_WAIT_S = 60.0
REDIS_OUTAGE_WAIT_S = 30.0
SEND_WAIT_S = 30.0
ENGINE_WAIT_S = 60.0
# And for a worker to greet a sideband.
JOIN_WAIT_S = 8.0

# A caller who waits in silence hears a holding phrase after the first of these. After the second, a tool is apologized
# for, and an engine that has shown no sign of work counts as hung.
HOLD_AFTER_MS, STALL_MS = 2000, 11_000
# How long after one holding phrase the next is said.
HOLD_AGAIN_MS = 10_000
# A silent phone line is asked whether anybody is there, later while a tool is at work, and then has time to answer.
SILENT_LINE_ASK_MS, SILENT_LINE_TOOL_MS, SILENT_LINE_GRACE_MS = 20_000, 120_000, 20_000

# Pings find a half-open socket. A pong queues behind the input that a congested call is not reading, so the
# wait for it is generous.
PING_EVERY_S = 5.0
PONG_WAIT_S = 20.0

# A worker whose event loop stands still for this long is killed. Its calls have moved on long before.
FROZEN_WORKER_WAIT_S = 30

# An agent that is open to the public: the origins of its pages, and the most that one of its limits on calls may be.
MAX_PUBLIC_ORIGINS, MAX_PUBLIC_CALLS = 100, 100_000
# How often one address may connect to each gateway. A public caller's events, those of them that are not audio, and
# its audio as a multiple of real time: each event but audio may set the models to work.
PUBLIC_CONNECTIONS_PER_S = 2
PUBLIC_EVENTS_PER_S, PUBLIC_NON_AUDIO_PER_S, PUBLIC_AUDIO_RATE = 100, 2, 4

# WebRTC: an offer, a data channel's message either way, and how long a client may take to connect, or to answer.
MAX_OFFER_BYTES, MAX_OFFER_LINES = 64 * KIB, 1000
MAX_CHANNEL_MESSAGE_BYTES = 256 * KIB
RTC_CONNECT_WAIT_S = 15.0
RTC_SILENCE_WAIT_S = 20.0
# A camera or a shared screen over WebRTC: the bits a second that it is asked to keep to, one frame as it is sent, the
# frames a second that a call is shown, and how long a typed or committed turn waits for one.
VIDEO_BITS_PER_S = 1_000_000
MAX_VIDEO_PIXELS, MAX_VIDEO_FRAME_BYTES = 4096 * 2304, 2 * MIB
MAX_FRAMES_PER_S, FRAME_WAIT_S = 2, 2.0

# Phone calls: a carrier's request, and a frame of its stream; the targets of transfers; the keys in one message.
MAX_CARRIER_BYTES = 64 * KIB
MAX_CANNED_RESULTS = 20
MAX_TRANSFERS = 32
MAX_KEYS = 64
# How long a call that has been answered waits for its first stream, and for a later one.
FIRST_STREAM_WAIT_S, STREAM_WAIT_S = 8.0, 45.0
# How long a transfer's target rings, by default and at most; and how much longer a carrier may take to say how it went.
TRANSFER_RING_S, MAX_TRANSFER_RING_S, CARRIER_ACTION_WAIT_S = 25, 120, 90
# What the target of a warm transfer is told: the agent's own words, and each of the name and the reason.
MAX_BRIEFING_CHARS, MAX_REASON_CHARS = 400, 200
# An outbound call that reaches a machine: how long it waits for a beep or a person, and how many menus it answers.
MACHINE_WAIT_S, MAX_MENUS = 180, 8

# An agent's tools: an HTTP tool's answer and its longest timeout; the call's state, as JSON; the model's rounds of
# calls for one of the caller's turns, and its calls in a minute; the agents that one call can reach.
MAX_TOOL_OUTPUT_BYTES, MAX_TOOL_TIMEOUT_S = 128 * KIB, 300
MAX_STATE_BYTES = 16 * KIB
MAX_TOOL_ROUNDS, MAX_TOOL_CALLS_A_MINUTE = 8, 60
MAX_TEAM_AGENTS = 16
# An agent's name leaves room for `hand_off_to_` in the 64 characters of a function's name.
AGENT_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,51}"
# What one tenant can store: agents, the versions of them all, and the bytes of those with their knowledge.
MAX_AGENTS, MAX_AGENT_VERSIONS, MAX_AGENTS_BYTES = 256, 4096, 256 * MIB
# One version: its definition as JSON, and its knowledge.
MAX_AGENT_BYTES = 512 * KIB
MAX_KNOWLEDGE_FILES, MAX_KNOWLEDGE_BYTES = 10_000, 12 * MIB
MAX_VARIABLES, MAX_VARIABLE_CHARS = 64, 8192
# One tool's headers, the keys that it sets or requires, and its secret parameters; the fields of an outcome.
MAX_TOOL_HEADERS, MAX_STATE_KEYS, MAX_SECRET_PARAMETERS = 32, 32, 4
MAX_OUTCOME_FIELDS = 64
# Live: the wait for `session.start`; the messages that it may have; one append; appends that wait to be spoken.
START_WAIT_S = 300.0
MAX_HISTORY_MESSAGES = 128
MAX_NOTE_CHARS = 16_384
MAX_UTTERANCES = 64
# Delegation: the items that wait for a delegate's next response, and all that it is shown.
MAX_QUEUED_ITEMS, MAX_QUEUED_BYTES = 128, 256 * KIB
MAX_DELEGATE_ITEMS, MAX_DELEGATE_BYTES = 1024, MIB
# How long a delegation waits for the application before another may begin.
APPLICATION_WAIT_MS = 60_000


# Knowledge: the text that one worker keeps indexed, and how long a reply waits for an index that is still loading.
MAX_INDEXED_CHARS, KNOWLEDGE_WAIT_S = 128 * MIB, 8.0
# What a model gives with a tool call and wants back with it. A longer one is left out.
MAX_SIGNATURE_CHARS = 64 * KIB
