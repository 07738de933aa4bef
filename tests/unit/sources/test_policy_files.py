import asyncio
import threading

import pytest

from proxy.documents.files import Document, DocumentLimits, InputError, read_documents
from proxy.policy import load
from proxy.policy.options import CompileOptions
from proxy.sources import files as policy_files
from proxy.sources.files import PolicyFiles
from proxy.sources.store import PolicyStore
from tests.support.proxy import write_documents
from tests.support.reviews import label_policy
from tests.support.waiting import soon

MISSPELT = label_policy("a", spec={"failurPolicy": "Fail"})


class Folder:
    def __init__(self, path):
        self.path = path
        self.store = PolicyStore(CompileOptions())
        self.files = PolicyFiles([path], self.store, DocumentLimits())

    def write(self, name, *documents):
        write_documents(self.path / name, documents)

    @property
    def policies(self):
        return {policy.name.removeprefix("require-"): policy for policy in self.store.current.policies}

    @property
    def problems(self):
        return next(iter(self.files.samples())).value


@pytest.fixture
async def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(policy_files, "POLL_INTERVAL", 0.01)
    (tmp_path / "policies").mkdir()
    folder = Folder(tmp_path / "policies")
    folder.write("one.yaml", label_policy("a"), label_policy("b"))
    await folder.files.load()
    task = asyncio.create_task(folder.files.run())
    yield folder
    assert not task.done()
    task.cancel()


async def test_files_are_followed_as_they_come_and_go(folder):
    folder.write("two.yaml", label_policy("c"))
    await soon(lambda: folder.policies.keys() == {"a", "b", "c"})
    (folder.path / "one.yaml").unlink()
    await soon(lambda: folder.policies.keys() == {"c"})


async def test_an_edit_recompiles_only_the_policy_that_changed(folder):
    before = folder.policies
    folder.write("one.yaml", label_policy("a"), label_policy("b", action="Audit"))
    await soon(lambda: folder.policies["b"] is not before["b"])
    assert folder.policies["a"] is before["a"]


@pytest.mark.parametrize("bad", ["rules: [", MISSPELT], ids=["syntax", "field"])
async def test_a_bad_edit_keeps_the_last_good_version_and_holds_up_no_other_file(folder, bad):
    folder.write("one.yaml", bad)
    await soon(lambda: folder.problems)
    folder.write("two.yaml", label_policy("c"))
    await soon(lambda: "c" in folder.policies)
    assert folder.policies.keys() == {"a", "b", "c"}
    assert not folder.store.bundle.findings
    folder.write("one.yaml", label_policy("a"))
    await soon(lambda: folder.policies.keys() == {"a", "c"} and not folder.problems)


async def test_a_policy_that_moves_into_a_broken_file_stays_in_force(folder):
    folder.write("two.yaml", MISSPELT)
    folder.write("one.yaml", label_policy("b"), label_policy("c"))
    await soon(lambda: "c" in folder.policies)
    assert folder.policies.keys() == {"a", "b", "c"}


async def test_a_folder_that_vanishes_is_not_an_empty_one(folder):
    folder.path.rename(folder.path.with_name("away"))
    await soon(lambda: folder.problems)
    assert folder.policies.keys() == {"a", "b"}
    folder.path.with_name("away").rename(folder.path)
    await soon(lambda: not folder.problems)


async def test_a_copy_cannot_displace_the_policy_in_force(folder):
    before = folder.policies["a"]
    folder.write("copy.yaml", label_policy("a", action="Audit"))
    await soon(lambda: folder.problems)
    folder.write("one.yaml", label_policy("a"), label_policy("c"))
    await soon(lambda: "c" in folder.policies)
    assert folder.policies["a"].document == before.document
    (folder.path / "one.yaml").unlink()
    await soon(lambda: not folder.problems)
    assert folder.policies["a"].document != before.document


async def test_a_read_that_fails_once_is_tried_again(folder, monkeypatch):
    def fail_once(path, limits):
        monkeypatch.setattr(policy_files, "read_documents", read_documents)
        raise InputError(f"{path}: Input/output error")

    monkeypatch.setattr(policy_files, "RETRY_INTERVAL", 0.05)
    monkeypatch.setattr(policy_files, "read_documents", fail_once)
    folder.write("one.yaml", label_policy("c"))
    await soon(lambda: folder.policies.keys() == {"c"} and not folder.problems)


async def test_files_that_change_while_they_are_read_are_not_put_in_force(folder, monkeypatch):
    def move_between_reads(path, limits):
        documents = list(read_documents(path, limits))
        monkeypatch.setattr(policy_files, "read_documents", read_documents)
        folder.write("one.yaml", label_policy("a"), label_policy("b"), label_policy("c"))
        return documents

    sets = []
    folder.store.subscribe(lambda: sets.append(set(folder.policies)))
    monkeypatch.setattr(policy_files, "read_documents", move_between_reads)
    folder.write("one.yaml", label_policy("a"))
    await soon(lambda: sets)
    assert sets == [{"a", "b", "c"}]


@pytest.mark.parametrize("debris", ["", "\n", "404: Not Found", "<html>Bad Gateway</html>", "kind: ClusterPolicy"])
async def test_what_a_failed_command_leaves_is_a_bad_edit_and_a_comment_is_not(folder, debris):
    (folder.path / "one.yaml").write_text(debris)
    await soon(lambda: folder.problems)
    assert folder.policies.keys() == {"a", "b"}
    folder.write("one.yaml", "# None for now.")
    await soon(lambda: not folder.policies and not folder.problems)


async def test_the_first_load_reports_every_problem(tmp_path):
    folder = Folder(tmp_path)
    folder.write("one.yaml", "rules: [")
    folder.write("two.yaml", MISSPELT)
    with pytest.raises(InputError, match=r"(?s)one\.yaml.*two\.yaml.*failurPolicy"):
        await folder.files.load()


async def test_the_cluster_cannot_displace_a_policy_from_a_file(folder):
    before = folder.policies["a"]
    findings = await folder.store.replace("cluster", [Document(label_policy("a", action="Audit"), "ClusterPolicy/a")])
    assert "the same name" in str(findings[0])
    assert folder.policies["a"] is before


async def test_the_loop_runs_on_with_the_old_set_while_policies_compile(folder, monkeypatch):
    compiling, finish, compile_document = threading.Event(), threading.Event(), load.compile_document

    def held(*arguments):
        compiling.set()
        assert finish.wait(30)
        return compile_document(*arguments)

    monkeypatch.setattr(load, "compile_document", held)
    folder.write("one.yaml", label_policy("c"))
    await soon(compiling.is_set)
    assert folder.policies.keys() == {"a", "b"}
    finish.set()
    await soon(lambda: folder.policies.keys() == {"c"})
