// The parts of the host's replies that the page reads. docs/schema.json has them whole.

declare namespace Fleet {
  type Run = { id: string; objective: string; coordinator_handle: string; created_at: string; closed_at: string | null; outcome: string | null };
  type Task = {
    id: string; run_id: string; task_title: string | null; spec: string; spec_truncated?: boolean; status: string;
    deps: string; result: string | null; created_at: string; dispatch_id?: string;
  };
  type Usage = { inputTokens: number; cachedInputTokens: number; outputTokens: number; costUsd?: number };
  type Check = { command: string; passed: boolean; exitCode: number | null; timedOut: boolean; output: string };
  type Evidence = {
    commit: string | null; snapshot?: string | null; branch: string | null; isUnchanged?: boolean; check: Check | null;
    leftOut?: { path: string; reason: string }[]; conflicts?: string[]; failure?: string;
  };
  type Worker = {
    dispatchId: string; taskId: string; runId: string; machine: string; workerState: string; agentTerminalHandle: string;
    terminalState: string; title: string; startedAt: string; agent: string | null; usage: Usage; exitCode: number | null;
    projection: { liveness: { verdict: string }; stage: { activity: string } };
    checkingSince?: string | null; evidence?: Evidence | null;
  };
  type Machine = { name: string; kind: string; state: string; rttMs: number | null; trusted: boolean; isHost: boolean; isStandby: boolean; lastError: string | null; waitingOrders?: number; maxWorkers?: number | null };
  type Chat = { address: string; machine: string; status: string; liveness: string; activity: string; agent: string | null; cwd: string | null; usage: Usage };
  type Terminal = { handle: string; title: string | null; machine: string; status: string; liveness: string };
  type RunSummary = { run: Run; tasks: Record<string, number> };
  type Status = {
    machines: Machine[]; runs: RunSummary[]; moreRuns: boolean; workers: Worker[]; workerCount: number;
    machineWorkers: Record<string, number>; isViewer?: boolean; warnings?: { code: string; message: string }[];
  };

  type PullRequest = { number: number; url: string; checks: string };
  type Summary = {
    id: string; name: string; title: string; runId: string; state: string; machine: string | null; agent: string | null;
    added: number; removed: number; tokens: number; costUsd?: number; next: string | null; detail?: string; held?: string;
    verdict?: string; pullRequest?: PullRequest; landing?: { branch: string; order: number };
  };
  type Report = { outcome: string; subject: string; body: string; filesModified: string[]; reportPath: string | null; at: string };
  type Round = {
    number: number; requests: string[]; report: Report | null; commit: string | null; evidence: Evidence | null;
    review: { verdict: string; by: string; text: string } | null;
  };
  type Escalation = { subject: string; body: string; at: string };
  type Attempt = { worker: Worker; failure: string | null; rounds: Round[]; escalations: Escalation[] };
  type History = {
    task: Task; summary: Summary; usage: Usage; rounds: number; attempts: Attempt[]; hasEarlier: boolean;
    repo: string | null; canSteer: boolean; hasDiff: boolean;
  };
  type ChangedFile = { path: string; oldPath?: string; added: number | null; removed: number | null };

  type Question = { message_id: string; run_id: string | null; asker_handle: string; question: string; options: string[]; created_at: string };
  type Gate = { id: string; run_id: string; task_id: string; question: string; options: string; created_at: string };
  type Approval = { id: string; address: string; machine: string; tool: string; detail: string; isCut?: boolean; answerable: boolean; createdAt: string };
  type Comment = { runId: string; author: string | null; url: string; body: string; reason: string; createdAt: string };
  type Pending = { questions: Question[]; gates: Gate[]; approvals: Approval[]; comments: Comment[]; readOnly?: string[] };

  type Visual = { file: string; title: string | null };
  type Turn = { role: string; text: string; at: string; parts?: ({ html: string } | { visual: Visual })[] };
  type Event = { seq: number; kind: string; actor: string | null; origin: { machine: string }; at: string; runId: string | null; data: Record<string, unknown> };
  type Explanation = {
    causes: { depth: number; id: string; state: string; text: string; root: boolean }[];
    next: { why: string; command: string }[];
  };
  type Session = { name: string; folder: string | null; relay: { machine: string; queued: number; hostPid: number | null; outage?: string } | null };

  /** What each verb that only reads gives. */
  type Reads = {
    status: Status;
    explain: Explanation;
    events: { events: Event[]; hasEarlier: boolean };
    "run-show": { run: Run };
    "task-show": History;
    "worker-show": { worker: Worker; canSteer: boolean; canDrive: boolean };
  };

  /** A row of each listing. */
  type Rows = {
    ls: Summary;
    "run-list": Run;
    "worker-list": Worker;
    "chat list": Chat;
    "terminal list": Terminal;
    "repo list": { path: string; isGit: boolean };
  };
}

interface Window {
  trustedTypes?: { createPolicy(name: string, rules: { createHTML(html: string): string }): { createHTML(html: string): string } };
}
