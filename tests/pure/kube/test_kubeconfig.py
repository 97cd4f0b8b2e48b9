import base64
import json

import pytest
import yaml

from dispatcher.api.config import AllowedPlugin
from dispatcher.kube.certificates import issue
from dispatcher.kube.clock import wall_clock
from dispatcher.kube.credentials import from_kubeconfig, read_untrusted
from dispatcher.kube.kubeconfig import MAX_BYTES, BadKubeconfig

TOKEN = "s3cret-token"
PAIR = issue("east", ["127.0.0.1"], wall_clock())
CERTIFICATE, KEY = (base64.b64encode(part).decode() for part in PAIR)


def kubeconfig(cluster=None, user=None, **top):
    ours = {"server": "https://127.0.0.1:6443", "certificate-authority-data": CERTIFICATE}
    return {
        "current-context": "east",
        "contexts": [
            {"name": "other", "context": {"cluster": "other", "user": "other"}},
            {"name": "east", "context": {"cluster": "east", "user": "east"}},
        ],
        "clusters": [
            {"name": "other", "cluster": {"server": "https://127.0.0.1:1"}},
            {"name": "east", "cluster": ours | (cluster or {})},
        ],
        "users": [
            {"name": "other", "user": {"exec": {"command": "false"}}},
            {"name": "east", "user": {"token": TOKEN} | (user or {})},
        ],
    } | top


CLEAN = yaml.safe_dump(kubeconfig())


@pytest.fixture(params=["a worker's", "our own"])
def read(request, tmp_path):
    async def either(source):
        if request.param == "a worker's":
            return read_untrusted(source)
        (tmp_path / "kubeconfig").write_bytes(source)
        return await from_kubeconfig(tmp_path / "kubeconfig")

    return either


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# east\n---\n{CLEAN}---\n".encode(),
        json.dumps(kubeconfig()).encode(),
        json.dumps(kubeconfig(), indent="\t").encode(),
    ],
    ids=["clean", "crlf", "bom", "utf-16", "documents", "json", "json-tabs"],
)
async def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    credentials = await read(saved)
    assert credentials.server == "https://127.0.0.1:6443"
    assert await credentials.authorization() == f"Bearer {TOKEN}"
    assert len(credentials.tls.get_ca_certs()) == 1
    assert TOKEN not in repr(credentials)


async def test_a_client_certificate_will_do_for_a_token(read):
    user = {"token": None, "client-certificate-data": CERTIFICATE, "client-key-data": KEY}
    for _ in range(2):
        credentials = await read(yaml.safe_dump(kubeconfig(user=user)).encode())
        assert await credentials.authorization() is None


@pytest.mark.parametrize(
    "broken",
    [
        CLEAN.replace(TOKEN, f"[{TOKEN}"),
        CLEAN.replace("current-context: east", "current-context: gone"),
        CLEAN.replace("  user:\n    token", "  usr:\n    token"),
        CLEAN.replace(CERTIFICATE, TOKEN),
        CLEAN.replace(TOKEN, f"!!bool {TOKEN}"),
        TOKEN,
        "",
    ],
    ids=["yaml", "context", "misspelt", "ca", "tag", "text", "empty"],
)
async def test_no_error_quotes_a_secret(read, broken):
    with pytest.raises(BadKubeconfig) as error:
        await read(broken.encode())
    assert TOKEN not in str(error.value)


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        (kubeconfig({"server": "http://127.0.0.1"}), "cluster.server is not a plain https URL"),
        (kubeconfig({"server": f"https://a:{TOKEN}@127.0.0.1"}), "cluster.server is not"),
        (kubeconfig({"insecure-skip-tls-verify": True}), "cluster.insecure-skip-tls-verify is not"),
        (kubeconfig({"certificate-authority": "ca.crt"}), "cluster.certificate-authority is not"),
        (kubeconfig(user={"tokenFile": "token"}), "user.tokenFile is not"),
        (kubeconfig(user={"client-key": "key"}), "user.client-key is not"),
        (kubeconfig(user={"exec": {"command": "false"}}), "user.exec is not"),
        (kubeconfig(user={"auth-provider": {"name": "gcp"}}), "user.auth-provider is not"),
        (kubeconfig(user={"token": "a\r\nX-Header: b"}), "user.token has"),
        (kubeconfig(user={"token": ""}), "the user has neither"),
        (kubeconfig(user={"client-certificate-data": CERTIFICATE}), "user.client-certificate-data"),
        (kubeconfig({"tls-server-name": ".example"}), "cluster is malformed"),
        (kubeconfig({"proxy-url": "http://a:密码@127.0.0.1:1"}), "cluster.proxy-url is not"),
        (kubeconfig(padding="x" * MAX_BYTES), "it is larger than 256 KiB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_workers_kubeconfig_may_open_no_file_and_run_no_command(document, complaint):
    with pytest.raises(BadKubeconfig, match=f"^{complaint}"):
        read_untrusted(json.dumps(document).encode())


async def test_of_several_files_the_first_wins_and_paths_are_relative_to_each(
    tmp_path, monkeypatch
):
    (tmp_path / "token").write_text("from-a-file")
    first = {"users": [{"name": "east", "user": {"tokenFile": "token"}}]}
    (tmp_path / "first").write_text(json.dumps(first))
    (tmp_path / "second").write_text(CLEAN)
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/first:{tmp_path}/missing:{tmp_path}/second")
    assert await (await from_kubeconfig(None)).authorization() == "Bearer from-a-file"


@pytest.mark.parametrize(
    ("cluster", "plugin"),
    [({"server": "https://:@host"}, {}), ({"\ud800": 1}, {}), ({}, {"apiVersion": "\ud800"})],
)
def test_text_that_no_request_could_carry_is_refused(cluster, plugin):
    document = {
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://host"} | cluster}],
        "users": [{"name": "u", "user": {"exec": {"command": "token"} | plugin}}],
    }
    with pytest.raises(BadKubeconfig):
        read_untrusted(json.dumps(document).encode(), [AllowedPlugin("token")])


async def test_only_a_workers_kubeconfig_may_leave_its_one_context_unnamed(tmp_path):
    unnamed = kubeconfig(**{"current-context": ""})
    source = yaml.safe_dump(unnamed | {"contexts": unnamed["contexts"][1:]}).encode()
    assert read_untrusted(source).server == "https://127.0.0.1:6443"
    (tmp_path / "kubeconfig").write_bytes(source)
    with pytest.raises(BadKubeconfig, match="current-context is not set"):
        await from_kubeconfig(tmp_path / "kubeconfig")


async def test_unquoted_digits_are_text(read):
    document = kubeconfig(user={"token": 1234})
    document["contexts"][1]["context"]["namespace"] = 2026
    credentials = await read(yaml.safe_dump(document).encode())
    assert (await credentials.authorization(), credentials.namespace) == ("Bearer 1234", "2026")


async def test_a_username_beside_a_token_is_ignored(tmp_path):
    (tmp_path / "own").write_text(yaml.safe_dump(kubeconfig(user={"username": "system:admin"})))
    assert await (await from_kubeconfig(tmp_path / "own")).authorization() == f"Bearer {TOKEN}"
