"""One test, step by step."""

import os
import re
import secrets
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import jmespath

from tests.chainsaw.assertions import bind, mismatch, render
from tests.chainsaw.failure import FinalFailure, StepFailure, retry
from tests.chainsaw.reading import command_line, documents, is_policy, load, operations, seconds
from tests.chainsaw.results import Row
from tests.support.installed import ready_condition


def current_conditions(policy):
    """Those that are about the policy's present generation."""
    status = policy.get("status", {})
    conditions = status.get("conditions", []) + status.get("conditionStatus", {}).get("conditions", [])
    return [each for each in conditions if each.get("observedGeneration") == policy["metadata"]["generation"]]


class Execution:
    def __init__(self, cluster, options, path):
        self.cluster, self.api, self.options, self.path = cluster, cluster.api, options, path
        self.test = load(path)[0]
        self.namespace = self.test["spec"].get("namespace") or f"chainsaw-{secrets.token_hex(4)}"
        self.created, self.notes, self.scripted = [], set(), False
        self.unseen = {}
        """The policy objects that the proxy may not have seen yet, by path, and whether each gets a status."""

    def all_steps(self, name):
        row, failed_step, spec = Row(name, "pass"), None, self.test["spec"]
        self.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        given = {"namespace": self.namespace, "test": self.test, "config": {"version": self.cluster.version}}
        for each in sorted(operations(self.path, spec), key=lambda each: each.phase == "cleanup"):
            if failed_step is None or each.phase == "cleanup" or (each.phase, each.step) == ("finally", failed_step):
                try:
                    self.operate(each.verb, each.arguments, bind(given, spec.get("bindings", []) + each.bindings))
                except (StepFailure, jmespath.exceptions.JMESPathError, KeyError) as error:
                    if failed_step is None:
                        failed_step = each.step
                        reason = error if isinstance(error, StepFailure) else f"the runner cannot do this: {error!r}"
                        row = Row(
                            name, "fail", f"{each.step}: {each.verb} {each.arguments.get('file', '')}", str(reason)
                        )
        self.cluster.clean(self.created, self.scripted or self.options.workloads)
        return row._replace(notes="; ".join(sorted(self.notes)))

    def operate(self, verb, arguments, bindings):
        if verb in ("script", "command"):
            self.settle()
            self.script(arguments, bindings)
        elif verb == "sleep":
            self.settle()
            time.sleep(min(seconds(arguments["duration"]), self.options.max_sleep))
        else:
            self.on_objects(verb, arguments, bindings)

    def on_objects(self, verb, arguments, bindings):
        acts = {"assert": self.present, "error": self.absent, "wait": self.wait, "delete": self.delete}
        act = acts.get(verb, self.write)
        for item in documents(self.path.parent, arguments, bindings):
            if arguments.get("template", self.test["spec"].get("template", True)):
                item = render(item, bindings)
            if not is_policy(item) or verb == "assert":
                self.settle()
            try:
                retry(partial(act, item, verb, arguments, bindings), self.options.timeout)
            except StepFailure as failure:
                raise StepFailure(f"{item['kind']}/{item.get('metadata', {}).get('name', '*')}: {failure}") from None

    def settle(self):
        """Waits until the proxy has seen the policies that were written. An exception has no status to show it."""

        def seen(path):
            if (stored := self.api.call("GET", path).body) and not current_conditions(stored):
                raise StepFailure("no condition")

        for path, has_status in self.unseen.items():
            with suppress(StepFailure):
                retry(partial(seen, path), self.options.timeout) if has_status else time.sleep(0.2)
        self.unseen.clear()

    def write(self, item, verb, arguments, bindings):
        if verb not in ("apply", "create", "patch", "update"):
            raise FinalFailure(f"the runner has no operation {verb}")
        path = collection = self.api.collection(item, self.namespace)
        named = verb != "create" and item["metadata"].get("name")
        if stored := named and self.api.call("GET", path := self.api.path(item, self.namespace)).body:
            if verb == "update":
                item["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"]
            reply, error = self.api.call("PUT" if verb == "update" else "PATCH", path, item)
        elif verb in ("patch", "update"):
            raise StepFailure("not found")
        else:
            reply, error = self.api.call("POST", collection, item)
            if reply and reply["metadata"].get("name"):
                self.created.append(path := f"{collection}/{quote(reply['metadata']['name'])}")
        if reply and is_policy(item):
            self.unseen[path] = item["kind"].endswith("Policy")
        if reply and any(each["check"].get("($error != null)") for each in arguments.get("expect", [])):
            self.notes.add(f"admitted({arguments.get('file')}: {item['metadata'].get('name')})")
            if verb == "create":
                raise FinalFailure("admitted, but an error was expected")
        self.expect(item, error, arguments, bindings)

    def delete(self, item, verb, arguments, bindings):
        for stored in self.api.find(item, self.namespace):
            _, error = self.api.call("DELETE", self.api.path(stored), {"propagationPolicy": "Background"})
            self.expect(stored, error, arguments, bindings)
            if is_policy(item):
                self.unseen[self.api.path(stored)] = False
            if not error:  # The namespace controller waits 5 s before it begins.
                name = {key: stored["metadata"].get(key) for key in ("name", "namespace")}
                gone = {"apiVersion": item["apiVersion"], "kind": item["kind"], "metadata": name}
                retry(partial(self.absent, gone, verb, {}, bindings), self.options.timeout + 15)

    def expect(self, item, error, arguments, bindings):
        message = error and error["message"]
        expected = arguments.get("expect", [])
        checks = [each["check"] for each in expected if not mismatch(each.get("match", {}), item, bindings)]
        if message and not checks:
            raise StepFailure(message)
        for check in checks:
            self.check(check, item, bindings | {"error": message}, message)
        if message and "admission webhook" not in message:
            self.notes.add(f"other-error({message[:120]})")

    def check(self, check, value, bindings, said):
        try:
            problem = mismatch(check, value, bindings)
        except StepFailure as failure:
            problem = str(failure)
        if not problem:
            return
        wants_text = any(each is not False and not re.search("[!=]= *`?null", key) for key, each in check.items())
        if "wording" in self.options.relax and wants_text and "denied the request" in (said or ""):
            self.notes.add(f"wording({problem})")
            return
        raise StepFailure(f"{problem}: {said}" if said else "admitted, but an error was expected")

    def present(self, item, verb, arguments, bindings):
        problem = "not found"
        for stored in self.api.find(item, self.namespace):
            try:
                problem = mismatch(item, stored, bindings)
            except StepFailure as failure:
                problem = str(failure)
            if not problem:
                return
            if "status" in self.options.relax and is_policy(item) and "status" in item:
                ready = ready_condition({"status": {"conditions": current_conditions(stored)}})
                problem = mismatch({key: item[key] for key in item if key != "status"}, stored, bindings)
                if not problem and ready.get("status") == "True":
                    self.notes.update(f"status.{key}" for key in item["status"] or {})
                    return
                problem = problem or f"not Ready: {ready.get('reason')}: {ready.get('message')}"
        raise StepFailure(problem)

    def absent(self, item, verb, arguments, bindings):
        if any(not mismatch(item, stored, bindings) for stored in self.api.find(item, self.namespace)):
            raise StepFailure("exists, and should not")

    def wait(self, item, verb, arguments, bindings):
        if "deletion" in arguments["for"]:
            self.absent(item, verb, arguments, bindings)
            return
        condition = arguments["for"]["condition"]
        key = f"(status.conditions[?type == '{condition['name']}'].status)"
        self.present(item | {key: [condition.get("value", "true").title()]}, verb, arguments, bindings)

    def script(self, arguments, bindings):
        self.scripted, kubeconfig = True, self.cluster.fresh_kubeconfig()
        env = {each["name"]: str(render(each["value"], bindings)) for each in arguments.get("env", [])}
        env |= self.cluster.env | {"KUBECONFIG": str(kubeconfig), "NAMESPACE": self.namespace}
        if "content" in arguments:
            command = ["sh", "-c", arguments["content"]]
        else:
            words = [arguments["entrypoint"], *arguments.get("args", [])]
            command = ["env", *(re.sub(r"\$(\w+)", lambda m: env.get(m[1], m[0]), word) for word in words)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.path.parent, env=env, start_new_session=True, **pipes) as process:
            try:
                stdout, stderr = process.communicate(timeout=self.options.script_timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise StepFailure("timed out") from None
        error = f"exit status {process.returncode}" if process.returncode else None
        if "check" in arguments:
            outputs = {"error": error, "stdout": stdout, "stderr": stderr}
            self.check(arguments["check"], {}, bindings | outputs, stderr or stdout or "no output")
        elif error:
            raise StepFailure(f"{error}: {stdout[-200:]} {stderr[-600:]}")
        for policy in self.cluster.policies() if re.search(r"ya?ml|pol", command_line(arguments)) else []:
            self.unseen[self.api.path(policy)] = policy["kind"].endswith("Policy")
