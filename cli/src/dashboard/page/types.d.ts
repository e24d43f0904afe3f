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
  type Machine = { name: string; kind: string; state: string; rttMs: number | null; trusted: boolean; lastError: string | null; waitingOrders?: number; maxWorkers?: number | null };
  type Chat = { address: string; machine: string; status: string; liveness: string; activity: string; agent: string | null; cwd: string | null; usage: Usage };
  type Terminal = { handle: string; title: string | null; machine: string; status: string; liveness: string };
  type Summary = { run: Run; tasks: Record<string, number> };
  type Status = { machines: Machine[]; runs: Summary[]; workers: Worker[]; pending: number; warnings?: { code: string; message: string }[] };

  type Question = { message_id: string; run_id: string | null; asker_handle: string; question: string; options: string[]; created_at: string };
  type Gate = { id: string; run_id: string; task_id: string; question: string; options: string; created_at: string };
  type Approval = { id: string; address: string; machine: string; tool: string; detail: string; isCut?: boolean; answerable: boolean; createdAt: string };
  type Comment = { runId: string; author: string | null; url: string; body: string; reason: string; createdAt: string };
  type Pending = { questions: Question[]; gates: Gate[]; approvals: Approval[]; comments: Comment[]; count: number; nextCursor: string | null };

  type Visual = { file: string; title: string | null };
  type Turn = { role: string; text: string; at: string; parts?: ({ html: string } | { visual: Visual })[] };
  type Event = { seq: number; kind: string; actor: string | null; origin: { machine: string }; at: string; runId: string | null; data: Record<string, unknown> };
  type Explanation = {
    causes: { depth: number; id: string; state: string; text: string; root: boolean }[];
    next: { why: string; command: string }[];
  };
  type Session = { name: string; relay: { machine: string; queued: number } | null };

  /** What each verb that only reads gives. */
  type Reads = {
    status: Status;
    pending: Pending;
    explain: Explanation;
    events: { events: Event[]; hasEarlier: boolean };
    "run-list": { runs: Run[]; nextCursor: string | null };
    "run-show": { run: Run };
    "worker-list": { workers: Worker[]; page: { hasMore: boolean } };
    "worker-show": { worker: Worker };
    "chat list": { chats: Chat[] };
    "terminal list": { terminals: Terminal[] };
  };
}

interface Window {
  trustedTypes?: { createPolicy(name: string, rules: { createHTML(html: string): string }): { createHTML(html: string): string } };
}
