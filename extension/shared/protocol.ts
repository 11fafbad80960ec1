/** Generated from supervisor/protocol by scripts/generate_types.py. Do not edit. */

export type Protocol = 3;

export type Event = Bye | RunnerWanted | Updated | MailDue | LifecycleChanged | HookDue | WidgetChanged | Problem | Notice | DormantFound | ProfileWanted;

export interface Requests {
	hello: { fields: Hello; reply: Welcome };
	cancel: { fields: Cancel; reply: null };
	runnerfailed: { fields: RunnerFailed; reply: null };
	describe: { fields: Describe; reply: Array<string> };
	brief: { fields: Brief; reply: Briefing };
	call: { fields: Call; reply: ToolReply };
	wait: { fields: Wait; reply: ToolReply };
	holdexit: { fields: HoldExit; reply: null };
	preview: { fields: Preview; reply: null };
	hookran: { fields: HookRan; reply: null };
	fit: { fields: Fit; reply: Array<Mail> };
	placed: { fields: Placed; reply: null };
	menu: { fields: Menu; reply: Array<MenuItem> };
	reloading: { fields: Reloading; reply: null };
	leave: { fields: Leave; reply: string };
	atstake: { fields: AtStake; reply: number };
	goon: { fields: GoOn; reply: null };
	keepall: { fields: KeepAll; reply: string };
	start: { fields: Start; reply: Started };
	send: { fields: Send; reply: "ask" | "prompt" | "steer" };
	retry: { fields: Retry; reply: Array<Row> };
	stop: { fields: Stop; reply: Row };
	answer: { fields: Answer; reply: null };
}

export interface ClientInfo {
	id: string;
	cwd: string;
	env: Record<string, string>;
	isModel?: boolean;
}

export interface Hello {
	protocol: number;
	version: string;
	hosts?: boolean;
	client?: ClientInfo | null;
}

export interface Welcome {
	version: string;
	pid: number;
	hosted: boolean;
	problems: Array<string>;
}

export interface Cancel {
	request: number;
}

export interface RunnerFailed {
	cause: string;
}

export interface Model {
	provider: string;
	id: string;
	levels?: Array<string>;
	priced?: boolean;
	contextWindow?: number | null;
	price?: number;
}

export interface PromptFlags {
	systemPrompt?: string | null;
	appendSystemPrompt?: Array<string>;
	noContextFiles?: boolean;
	noSkills?: boolean;
	skills?: Array<string>;
}

export interface Flags {
	tools?: Array<string> | null;
	excludeTools?: Array<string>;
	noTools?: boolean;
	extensions?: Array<string>;
	noExtensions?: boolean;
	noMcp?: boolean;
	extensionFlags?: Record<string, string | boolean>;
	prompt?: PromptFlags;
}

export interface UsersImages {
	count: number;
	entry: string;
	blindModels?: Array<string>;
}

export interface Profile {
	version: string;
	cwd?: string;
	env?: Record<string, string>;
	command?: Array<string>;
	mode?: string;
	sessionId?: string;
	sessionFile?: string | null;
	sessionName?: string | null;
	trust?: "declined" | "granted" | "unasked";
	model?: string | null;
	thinking?: string;
	models?: Array<Model>;
	scopedModels?: Array<string>;
	tools?: Record<string, string>;
	activeTools?: Array<string>;
	firstTools?: Array<string> | null;
	indirectTools?: Array<string>;
	connecting?: Array<string>;
	discovered?: Array<string>;
	skills?: Record<string, string>;
	flags?: Flags;
	apiKey?: [string, string] | null;
	concurrency?: string;
	images?: UsersImages | null;
}

export interface Describe {
	profile: Profile;
}

export interface Brief {
}

export interface Briefing {
	roster: string;
	agents: Record<string, string>;
	onDemand: boolean;
	problems: Array<string>;
}

export interface Call {
	arguments: Record<string, any>;
	confirmed?: Array<string>;
	metadata?: Record<string, string>;
	turn?: string;
	leaf?: string | null;
}

export interface ToolWait {
	ids: Array<string>;
	ms: number | null;
	details: Record<string, any>;
	notes: Array<string>;
	labels: Array<string>;
}

export interface ToolReply {
	text: string;
	details: Record<string, any>;
	wait: ToolWait | null;
	handsOver: boolean;
	awaited: Array<string>;
}

export interface Wait {
	wait: ToolWait;
}

export interface HoldExit {
	wakeable: boolean;
}

export interface Preview {
	sign: "call" | "end" | "turn";
	arguments?: Record<string, any>;
}

export interface HookRan {
	launch: string;
	data: Record<string, any>;
}

export interface Fit {
	ids: Array<string>;
	room: number;
}

export interface Cost {
	input: number;
	output: number;
	cacheRead: number;
	cacheWrite: number;
	total: number;
}

export interface Usage {
	input: number;
	output: number;
	cacheRead: number;
	cacheWrite: number;
	totalTokens: number;
	cost: Cost;
}

export interface UsageEntry {
	kind: string;
	provider: string;
	model: string;
	usage: Usage;
	note: string;
}

export interface AgentLifecycle {
	version: number;
	eventId: string;
	runId: string;
	agentId: string;
	parentSessionId: string;
	status: "completed" | "failed" | "interrupted" | "queued" | "running" | "stopped";
	timestamp: string;
	metadata: Record<string, string>;
}

export interface Mail {
	id: string;
	customType: "subagent_batch" | "subagent_note" | "subagent_ping" | "subagent_result";
	content: string;
	details: Record<string, any>;
	wake: boolean;
	steer: boolean;
	usage: UsageEntry | null;
	lifecycle: AgentLifecycle | null;
}

export interface Placed {
	saved: Array<string>;
	unsaved?: Array<string>;
}

export interface Menu {
}

export interface MenuQuestion {
	id: string;
	question: string;
	choices: Array<string>;
}

export interface MenuItem {
	label: string;
	id: string;
	live: boolean;
	sessionFile: string;
	parent: string;
	ask: MenuQuestion | null;
	parked: boolean;
	steps: string;
}

export interface Reloading {
}

export interface Leave {
}

export interface AtStake {
}

export interface GoOn {
}

export interface KeepAll {
}

export interface Unattended {
	noAsk?: boolean;
	maxCost?: number | null;
	isAwaited?: boolean;
}

export interface Start {
	entry: Record<string, any>;
	parent?: string | null;
	private?: boolean;
	confirmed?: Array<string>;
	metadata?: Record<string, string>;
	forCaller?: boolean;
	fork?: string;
	key?: string;
	run?: string;
	unattended?: Unattended;
}

export interface Ask {
	id: string;
	kind: "confirm" | "editor" | "input" | "question" | "select";
	question: string;
	options: Array<string>;
	prefill: string;
	blocking: boolean;
	expiresAt: number;
	parentAt: number | null;
	withParent: boolean;
	forUser: boolean;
}

export interface Finding {
	text: string;
	file: string;
	line: number | null;
}

export interface ReviewResult {
	approved: boolean;
	rounds: number;
	findings: Array<Finding>;
}

export interface Writer {
	id: string;
	name: string;
	sessionFile: string;
	state: "queued" | "preparing" | "starting" | "running" | "retrying" | "compacting" | "waiting" | "parked" | "asking" | "stopping" | "completed" | "failed" | "cancelled" | "timed-out" | "idle";
}

export interface Diffstat {
	files: number;
	added: number;
	removed: number;
}

export interface Worktree {
	path: string;
	branch: string;
	base: string;
	checkout: string;
	subfolder: string;
	primary: string;
	store: string;
	beganOn: string | null;
	hasUsersEdits: boolean;
	differences: Array<string>;
	writer: Writer;
	inUse: boolean;
	ready: boolean;
	hasRivals: boolean;
	judge: string;
	commits: number;
	dirty: boolean;
	diffstat: Diffstat | null;
	files: Array<string>;
	undone: Array<string>;
	ignored: Array<string>;
	patched: Array<string>;
	namedCheckout: string;
	merged: boolean;
	mergedAt: number | null;
	mergedInto: string;
	branchedTo: string;
	pullRequest: string;
	discardedAt: number | null;
	pruned: boolean;
	removalBegan: boolean;
}

export interface Row {
	id: string;
	name: string;
	title: string;
	agent: string;
	model: string;
	thinking: string;
	state: "queued" | "preparing" | "starting" | "running" | "retrying" | "compacting" | "waiting" | "parked" | "asking" | "stopping" | "completed" | "failed" | "cancelled" | "timed-out" | "idle";
	sessionFile: string;
	parent: string;
	project: string;
	cwd: string;
	startedAt: number;
	lastEventAt: number;
	endedAt: number | null;
	color: string;
	private: boolean;
	reportedBy: string;
	pid: number | null;
	tool: string;
	toolArgument: string;
	latest: string;
	contextTokens: number | null;
	contextWindow: number | null;
	outputTokens: number;
	cost: number | null;
	earlier: [number, number];
	asks: Array<Ask>;
	waitingOn: Array<string>;
	queuedMessages: Array<string>;
	statuses: Array<string>;
	overlap: string;
	check: string;
	review: ReviewResult | null;
	reviews: string;
	batch: string;
	batchName: string;
	group: string;
	cached: number | null;
	session: string;
	earlierSeconds: number;
	unseen: boolean;
	steps: Array<string>;
	retryAt: number | null;
	kept: boolean;
	decisions: Array<string>;
	processes: Array<string>;
	sandbox: string;
	loop: string;
	worktree: Worktree | null;
	metadata: Record<string, string>;
	dormant: boolean;
	reviewCost: number;
}

export interface Started {
	row: Row;
	notes: Array<string>;
	rows: Array<Row>;
}

export interface Send {
	child: string;
	message: string;
	project?: string | null;
	interrupt?: boolean;
	mayAnswer?: boolean;
}

export interface Retry {
	name: string;
	model?: string;
	project?: string | null;
}

export interface Stop {
	child: string;
	project?: string | null;
}

export interface Answer {
	ask: string;
	text: string | null;
}

export interface Bye {
	event: "bye";
}

export interface RunnerWanted {
	event: "runner";
}

export interface RunningTool {
	id: string;
	output: string;
}

export interface Live {
	id: string;
	timestamp: number;
	thinking: string;
	text: string;
	tools: Array<RunningTool>;
}

export interface OpenPi {
	parent: string;
	project: string;
	label: string;
}

export interface Update {
	rows: Array<Row>;
	complete: boolean;
	live: Live | null;
	pis: Array<OpenPi> | null;
	problems: Array<string>;
}

export interface Updated {
	event: "update";
	update: Update;
}

export interface MailDue {
	event: "mail";
	items: Array<Mail>;
	held: Array<string>;
	waiting: Array<string>;
}

export interface LifecycleChanged {
	event: "lifecycle";
	data: AgentLifecycle;
}

export interface HookDue {
	event: "hook";
	launch: string;
}

export interface WidgetChanged {
	event: "widget";
	lines: Array<string>;
	unfolded: Array<string>;
}

export interface Problem {
	event: "problem";
	text: string;
}

export interface Notice {
	event: "notice";
	text: string;
}

export interface DormantFound {
	event: "dormant";
	count: number;
}

export interface ProfileWanted {
	event: "profile";
}

export interface Tools {
	allow: Array<string> | null;
	deny: Array<string>;
	extra: Array<string>;
}

export interface LaunchEntry {
	name: string;
	agent: string;
	model: string;
	thinking: string;
	cwd: string;
	session: string;
	title: string;
	tools: Tools;
	sandbox: "none" | "read-only" | "workspace";
	version: number;
}

export interface Confinement {
	mode: "none" | "read-only" | "workspace";
	command: Array<string>;
}

export interface Check {
	command: string;
	byUser: boolean;
}

export interface Orders {
	shared: string;
	own: Array<string>;
}

export interface Isolation {
	checkout: string;
	worktree: string;
	instructionsFrom: string | null;
	mayPush: boolean;
}

export interface Fork {
	session: string;
	leaf: string;
	sessionId: string;
	keepsCache: boolean;
}

export interface Assignment {
	entry: LaunchEntry;
	maxTurns: number | null;
	confinement: Confinement | null;
	readOnly: boolean;
	check: Check | null;
	isReviewed: boolean;
	schema: Record<string, any> | null;
	orders: Orders;
	isolation: Isolation | null;
	fork: Fork | null;
	servers: Array<string>;
}

export interface Task {
	id: string;
	name: string;
}

export interface PendingWork {
	tasks: Array<Task>;
	subagents: number;
	commands: Array<string>;
}

export interface Control {
	launch: Assignment | null;
	reportsSessions: boolean;
	asksForSlots: boolean;
	pending: PendingWork | null;
	maySend: boolean;
	closing: boolean;
	restart: boolean;
	restartIfOutdated: boolean;
}

export interface ProcessSession {
	id: number;
	since: number;
	until: number;
}

export interface SettleReport {
	state: string;
	waitingOn: PendingWork;
}

export interface CheckEntry {
	state: "failed" | "passed" | "retrying" | "running";
	command: string;
	attempt: number;
	exitCode: number | null;
	output: string;
}

export interface ProviderAnswer {
	status: number;
	retryAfter: string;
	retryAfterMs: string;
	event: string;
	isUnanswered: boolean;
}

export interface Prefix {
	digest: string;
	size: number;
	lifetimeSeconds: number;
}

export interface Validated {
	value: any;
	faults: string;
}

export interface Ran {
	exitCode: number | null;
	output: string;
}
