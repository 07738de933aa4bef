# Prometheus alert rules. For the Prometheus Operator, put `groups` under the `spec` of a PrometheusRule.
groups:
  - name: admission-proxy
    rules:
      - alert: AdmissionProxyDown
        expr: absent(admission_proxy_reviews_total)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica is being scraped.
          description: If none runs, requests that an enforcing policy matches are refused. `admission-proxy unregister` lifts that.
      - alert: AdmissionProxyUnregistered
        expr: max by (namespace, job) (admission_proxy_unregistered) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The emergency switch is thrown, so no policy is enforced.
          description: Run `admission-proxy unregister --undo` once the emergency is over.
      - alert: AdmissionProxyWebhooksOutOfDate
        expr: max by (namespace, job) (admission_proxy_webhooks_out_of_date unless admission_proxy_unregistered == 1) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The webhooks miss requests that policies need.
          description: Those requests are admitted unchecked. The leader's log says why it cannot write the configurations.
      - alert: AdmissionProxyCertificateExpiring
        expr: >-
          admission_proxy_serving_certificate_remaining_seconds
          / (admission_proxy_serving_certificate_remaining_seconds + admission_proxy_serving_certificate_age_seconds) < 0.15
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The serving certificate has under 15% of its life left.
          description: It should have been renewed with a third left. Once it expires, every call fails.
      - alert: AdmissionProxyCertificateNotReloaded
        expr: admission_proxy_certificate_reload_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The TLS files cannot be used, so the last good certificate is served.
          description: The replica's log has the cause.
      - alert: AdmissionProxyNoLeader
        expr: sum by (namespace, job) (admission_proxy_leader) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica holds the Lease.
          description: Reviews are answered, but new policies are not registered and the certificate is not renewed.
      - alert: AdmissionProxyStale
        expr: admission_proxy_cluster_stale_seconds > 120
        labels: {severity: warning}
        annotations:
          summary: A replica cannot see changes to policies.
          description: It enforces those that it last saw. Check its way to the API server, and its rights.
      - alert: AdmissionWebhookDegraded
        expr: max by (namespace, job) (admission_proxy_degraded) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A webhook in this cluster, ours or another, can block it.
          description: Run `admission-proxy doctor`, or `kubectl get events -n default --field-selector reason=Degraded`.
      - alert: AdmissionProxyPolicyNotReady
        expr: max by (namespace, job) (admission_proxy_cluster_policies_not_ready > 0 or admission_proxy_policy_file_problems > 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A policy has a problem, and is not in force as written.
          description: Its Ready condition names the field. For a file, the log does.
      - alert: AdmissionProxyRuleErrors
        expr: sum by (namespace, job, policy) (rate(admission_proxy_rule_results_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Rules of {{ $labels.policy }} keep ending in errors or timeouts.
          description: An error denies under failurePolicy Fail, and admits under Ignore. The log has the cause.
      - alert: AdmissionProxyReviewsRefused
        expr: sum by (namespace, job, decision) (rate(admission_proxy_reviews_total{decision=~"refused|error"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Reviews are answered without running the policies.
          description: A limit, overload or an internal error is the cause. The log names it.
      - alert: AdmissionProxySlow
        expr: >-
          histogram_quantile(0.99, sum by (namespace, job, le) (rate(admission_proxy_review_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One review in a hundred takes over a second.
          description: Look for slow lookups, and for replicas that use a whole core.
      - alert: AdmissionProxyControlErrors
        expr: sum by (namespace, job, task) (rate(admission_proxy_control_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The task {{ $labels.task }} keeps failing.
          description: The log has the cause, which is often a missing right.
      - alert: AdmissionProxyCallersUnchecked
        expr: max by (namespace, job) (admission_proxy_callers_unchecked) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Anyone who reaches the webhook's port can send reviews.
          description: A replica of release 0.1.0 still runs, or --no-caller-token is set.
      - alert: AdmissionProxyCallersRefused
        expr: sum by (namespace, job) (rate(admission_proxy_callers_refused_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Reviews keep coming without a valid token.
          description: Something forges them, or an API server no longer sees changes to the webhook configurations.
      - alert: AdmissionProxyEgressRefused
        expr: sum by (namespace, job) (increase(admission_proxy_egress_refusals_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: The egress guard refused a call.
          description: A policy lacks an --allow-egress origin, or a request tried to steer a call. The log names the rule.
      - alert: AdmissionProxyScanStale
        expr: admission_proxy_scan_pass_age_seconds > 2 * admission_proxy_scan_interval_seconds + 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No full pass has ended for more than two intervals, so reports may be out of date.
          description: The log of scan names the kind that it cannot list, or why it cannot keep reports.
      - alert: AdmissionProxyScanDown
        expr: absent(admission_proxy_scan_pass_age_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No scan is at work, so reports are not kept current.
          description: Remove this rule if scan is switched off.
      - alert: AdmissionProxyKindsNotScanned
        expr: admission_proxy_scan_unlisted_kinds > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Policies match kinds that scan cannot list.
          description: The Scanned condition of each such policy names them. Grant the right in the chart's scan.rules.
      - alert: AdmissionProxyReportsDropped
        expr: admission_proxy_reports_missing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects with findings have no report."
          description: They are past --max-reports or --max-namespace-reports. The metrics still count their findings.
      - alert: AdmissionProxyReportsNotWritten
        expr: admission_proxy_queue_failing{queue="reports"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Writes of reports keep failing.
          description: The log of scan has the status, which often stands for a missing right or a full quota.
      - alert: AdmissionProxyFindingsDropped
        expr: sum by (namespace, job) (increase(admission_proxy_admitted_findings_total{outcome=~"dropped|failed"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: Violations that only admission can see came too fast to reach the reports.
          description: The webhook's log has each of them.
      - alert: AdmissionProxyViolationsRising
        expr: >-
          sum by (namespace, job, policy) (admission_proxy_scan_results{result="fail"})
          > (sum by (namespace, job, policy) (admission_proxy_scan_results{result="fail"} offset 1h)
          or sum by (namespace, job, policy) (admission_proxy_scan_results offset 1h) * 0) * 1.2 + 5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Stored objects in violation of {{ $labels.policy }} have grown by a fifth within an hour.
          description: "`kubectl get policyreports -A` lists them."
      - alert: AdmissionProxyDeletesPaused
        expr: admission_proxy_reconcile_troubles{reason="DeletesPaused"} > 0
        labels: {severity: critical}
        annotations:
          summary: A policy has spent its budget of deletes, and more deletes are waiting.
          description: Its Reconciled condition says so. Correct the policy, or raise reconcile.maxDeletes if this is meant.
      - alert: AdmissionProxyNotReconciled
        expr: sum by (namespace, job, reason) (admission_proxy_reconcile_troubles) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Policies cannot be carried out ({{ $labels.reason }}).
          description: The Reconciled condition of each such policy has the cause.
