// k6 load for an admission webhook: dry-run Pod creates through an API server, or reviews sent straight to it.
// docs/load-testing.md lists the settings. No server is called unless it is named.
import { sleep } from 'k6';
import execution from 'k6/execution';
import http from 'k6/http';
import { Counter, Trend } from 'k6/metrics';

function number(name, usual) {
  const value = Number(__ENV[name] || usual);
  if (!Number.isInteger(value) || value < 1) throw new Error(`${name} must be a whole number above zero`);
  return value;
}

const { API_SERVER, WEBHOOK_URL, TOKEN_FILE, SUMMARY_FILE } = __ENV;
if (!API_SERVER === !WEBHOOK_URL) throw new Error('set either API_SERVER or WEBHOOK_URL');
const NAMESPACES = (__ENV.NAMESPACES || 'default').split(',');
const RATE = number('RATE', 20);
const DURATION = number('DURATION', 60);
const CONNECTIONS = number('CONNECTIONS', WEBHOOK_URL ? 1000 : 50);
const BAD_EVERY = 10;

const headers = { 'Content-Type': 'application/json' };
if (API_SERVER && TOKEN_FILE) headers.Authorization = `Bearer ${open(TOKEN_FILE).trim()}`;

const COUNTS = ['admitted', 'denied', 'bad', 'failed'];
const metrics = NAMESPACES.map((_, index) => ({
  latency: new Trend(`latency_${index}`, true),
  ...Object.fromEntries(COUNTS.map((name) => [name, new Counter(`${name}_${index}`)])),
}));

const duration = `${DURATION}s`;
export const options = {
  scenarios: {
    load: API_SERVER
      ? { executor: 'constant-arrival-rate', exec: 'create', rate: RATE, duration, preAllocatedVUs: CONNECTIONS }
      : { executor: 'constant-vus', exec: 'review', vus: CONNECTIONS, duration },
  },
  thresholds: Object.fromEntries(
    NAMESPACES.flatMap((_, index) => [[`failed_${index}`, ['count==0']], [`admitted_${index}`, ['count>0']]]),
  ),
  summaryTrendStats: ['med', 'p(90)', 'p(99)'],
  maxRedirects: 0,
};

// It meets the restricted Pod Security standard, unless it is bad.
function pod(name, namespace, bad) {
  const container = (suffix) => ({
    name: `app-${suffix}`,
    image: `registry.example/app-${suffix}:1.0`,
    resources: { requests: { cpu: '100m', memory: '64Mi' }, limits: { memory: '64Mi' } },
    securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] } },
  });
  const spec = {
    containers: [container('a'), container('b')],
    securityContext: { runAsNonRoot: true, seccompProfile: { type: 'RuntimeDefault' } },
    hostPID: bad,
  };
  const metadata = { name, namespace, labels: { 'app.kubernetes.io/name': 'admission-load' } };
  return { apiVersion: 'v1', kind: 'Pod', metadata, spec };
}

// Namespaces take turns call by call, so that a slow moment of the server falls on all alike.
function call(send) {
  const turn = execution.scenario.iterationInTest;
  const index = turn % NAMESPACES.length;
  const bad = Math.floor(turn / NAMESPACES.length) % BAD_EVERY === BAD_EVERY - 1;
  const [outcome, response] = send(pod(`load-${turn}`, NAMESPACES[index], bad));
  const own = metrics[index];
  own[outcome].add(1);
  own.bad.add(bad);
  if (outcome === 'admitted') own.latency.add(response.timings.duration);
  else if (turn < NAMESPACES.length) console.warn(`the first Pod was not admitted: ${response.body || response.error}`);
}

export function create() {
  call((object) => {
    const url = `${API_SERVER}/api/v1/namespaces/${encodeURIComponent(object.metadata.namespace)}/pods?dryRun=All`;
    const response = http.post(url, JSON.stringify(object), { headers });
    const denied = response.status !== 429 && /denied the request|violates PodSecurity|denied request/.test(response.body);
    return [response.status === 201 ? 'admitted' : denied ? 'denied' : 'failed', response];
  });
}

// Each user keeps one connection open, and together they send about RATE reviews a second.
export function review() {
  sleep((2 * Math.random() * CONNECTIONS) / RATE);
  call((object) => {
    const { name, namespace } = object.metadata;
    const request = {
      uid: name,
      kind: { group: '', version: 'v1', kind: 'Pod' },
      resource: { group: '', version: 'v1', resource: 'pods' },
      operation: 'CREATE',
      userInfo: { username: 'admission-load' },
      dryRun: true,
      name,
      namespace,
      object,
    };
    const body = JSON.stringify({ apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', request });
    const response = http.post(WEBHOOK_URL, body, { headers });
    const answer = response.status === 200 ? response.json('response') : null;
    const decided = answer?.uid === name && answer.status?.code !== 429;
    return [!decided ? 'failed' : answer.allowed ? 'admitted' : 'denied', response];
  });
}

export function handleSummary(data) {
  const values = (name) => data.metrics[name]?.values || {};
  const rows = NAMESPACES.map((namespace, index) => {
    const { med: p50 = 0, 'p(90)': p90 = 0, 'p(99)': p99 = 0 } = values(`latency_${index}`);
    const counts = COUNTS.map((name) => [name, values(`${name}_${index}`).count || 0]);
    return { namespace, p50, p90, p99, ...Object.fromEntries(counts) };
  });
  const unsent = values('dropped_iterations').count || 0;
  const lines = rows.map((row) => {
    const latency = ['p50', 'p90', 'p99'].map((name) => `${name} ${row[name].toFixed(2)} ms`).join(', ');
    return `${row.namespace}: ${row.admitted} admitted, ${row.denied} denied, ${row.failed} failed; ${latency}\n`;
  });
  if (unsent) lines.push(`${unsent} calls were not sent, since all ${CONNECTIONS} connections were waiting\n`);
  return SUMMARY_FILE ? { [SUMMARY_FILE]: JSON.stringify({ rows, unsent }) } : { stdout: lines.join('') };
}
