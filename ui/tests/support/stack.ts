// Runs the real `weir` and a real service for the console's tests, on the Kafka and the Redis that
// `dev/stack env` names.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Instance } from "../../src/api/types";

const BUILT = resolve("..", process.env.CARGO_TARGET_DIR ?? "target", "debug");

type Heartbeat = { service: string; instance: string; [field: string]: unknown };

export function stackVariable(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set. Run: dev/stack up && eval "$(dev/stack env)"`);
  return value;
}

/** Waits for a condition. Unlike `expect.poll`, it works in hooks too. */
export async function until(what: string, isTrue: () => unknown): Promise<void> {
  const deadline = Date.now() + 60_000;
  while (!(await isTrue())) {
    if (Date.now() > deadline) throw new Error(`timed out waiting until ${what}`);
    await sleep(100);
  }
}

/** Produces to partition 0, so that all records of a test are in one order, under one commit. */
export function produce(topic: string, ...values: string[]): void {
  const target = ["-b", stackVariable("WEIR_BROKERS"), "-t", topic, "-p", "0"];
  execFileSync("kcat", ["-P", ...target], { input: values.join("\n") });
}

/** A running binary from Cargo's debug directory, with all that it has printed. */
export class Program {
  output = "";
  private readonly child: ChildProcess;

  constructor(path: string, args: string[], env: Record<string, string>) {
    this.child = spawn(join(BUILT, path), args, { env: { ...process.env, ...env } });
    for (const stream of [this.child.stdout, this.child.stderr]) {
      stream?.on("data", (text) => {
        this.output += text;
      });
    }
  }

  signal(name: NodeJS.Signals): void {
    this.child.kill(name);
  }

  assertRunning(): void {
    if (this.child.exitCode !== null) throw new Error(`it has ended:\n${this.output}`);
  }
}

/** Forwards connections to Redis, so that a test can cut them. */
export class RedisProxy {
  private isCut = false;
  private readonly sockets = new Set<Socket>();
  private readonly server = createServer((client) => {
    if (this.isCut) return client.destroy();
    const { hostname, port } = new URL(stackVariable("WEIR_REDIS_URL"));
    const redis = connect(Number(port), hostname);
    client.pipe(redis).pipe(client);
    for (const socket of [client, redis]) {
      this.sockets.add(socket.setNoDelay().on("error", () => {}));
    }
  });

  async listen(): Promise<number> {
    await once(this.server.listen(0, "127.0.0.1").unref(), "listening");
    return (this.server.address() as AddressInfo).port;
  }

  cut(isCut: boolean): void {
    this.isCut = isCut;
    if (isCut) for (const socket of this.sockets) socket.destroy();
  }
}

/**
 * One `weir run` under a topic prefix of its own, and the services that a test has started for it.
 */
export class Weir {
  readonly prefix = `console-${randomBytes(4).toString("hex")}`;
  url = "";
  /** The token for the test's own requests. */
  token?: string;
  program!: Program;
  private readonly services: Program[] = [];
  private readonly folder = mkdtempSync(join(tmpdir(), "weir-console-"));
  private readonly file = join(this.folder, "weir.toml");

  async start(config: string, env: Record<string, string> = {}): Promise<void> {
    writeFileSync(this.file, config);
    const args = ["run", "--prefix", this.prefix, "--listen", "127.0.0.1:0", "--config", this.file];
    stackVariable("WEIR_BROKERS");
    // The broker is shared, so Weir watches only the groups that its test names.
    this.program = new Program("weir", args, { WEIR_DEFAULT_GROUPS: "", ...env });
    await until("Weir is ready", async () => {
      this.program.assertRunning();
      this.url = this.program.output.match(/listens on (http:\/\/[\d.]+:\d+)\D/)?.[1] ?? "";
      return this.url && (await fetch(`${this.url}/readyz`).catch(() => undefined))?.ok;
    });
    // Readiness covers only the fleet. Each other view gives a 503 until its first write to Redis.
    for (const path of ["services", "groups", "letters", "letters/summary", "alarms", "metrics"]) {
      await until(`${path} can be read`, async () => (await this.call(path)).ok);
    }
  }

  /** Posts heartbeats, and waits until Weir shows each instance as alive. */
  async introduce(...heartbeats: Heartbeat[]): Promise<void> {
    await this.post("heartbeats", heartbeats);
    for (const { service, instance } of heartbeats) {
      await until(`${instance} is alive`, async () => {
        const { instances } = await this.get(`services/${encodeURIComponent(service)}`);
        return instances?.some((one: Instance) => one.instance === instance && one.alive);
      });
    }
  }

  reload(config: string): void {
    writeFileSync(this.file, config);
    this.program.signal("SIGHUP");
  }

  /** Starts a service whose queue, `work`, reads a topic of its own. */
  consumer(service: string): { program: Program; topic: string } {
    const topic = `shop-${this.prefix}-${this.services.length}`;
    const env = { WEIR_PREFIX: this.prefix };
    const program = new Program("examples/console-consumer", [service, topic], env);
    this.services.push(program);
    return { program, topic };
  }

  private call(path: string, init: RequestInit = {}): Promise<Response> {
    const headers = this.token ? { Authorization: `Bearer ${this.token}` } : undefined;
    return fetch(`${this.url}/api/v1/${path}`, { ...init, headers });
  }

  async get(path: string) {
    return (await this.call(path)).json();
  }

  async post(path: string, events: unknown): Promise<void> {
    const body = typeof events === "string" ? events : JSON.stringify(events);
    const response = await this.call(path, { method: "POST", body });
    if (response.status !== 202) throw new Error(`${path}: ${await response.text()}`);
  }

  logs(): string {
    return [this.program, ...this.services].map((program) => program?.output).join("\n");
  }

  stop(): void {
    for (const program of [this.program, ...this.services]) program?.signal("SIGKILL");
    rmSync(this.folder, { recursive: true });
  }
}

/**
 * Builds a heartbeat that keeps its instance alive for a whole test. Unless `more` sets a
 * `generation`, it confirms none of Weir's commands.
 */
export const oneOffHeartbeat = (service: string, more: object = {}): Heartbeat => ({
  service,
  instance: `${service}-1`,
  heartbeatIntervalMs: 600_000,
  queues: [{ name: "main", paused: false, consumers: 1 }],
  ...more,
});
