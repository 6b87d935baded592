"""The log, and what a program says about itself."""

import json
import os
import re
import subprocess
from datetime import datetime

import grpc
import pytest
from serving import PATIENCE, Served, fails_with, run_program, write_model
from toy_models import POISON, SUMS, floats, sums

import lengthwise
from harness.paths import program

INFER = "/inference.GRPCInferenceService/ModelInfer"
NAME_THAT_IS_NOT_UTF8 = b"\x0a\x02\xff\xfe"


def test_every_line_of_a_json_log_is_an_object(tmp_path):
    write_model(tmp_path / 'a "quoted" name', sums, SUMS)
    (tmp_path / os.fsdecode(b"not\xffutf8\n")).mkdir()
    with Served(tmp_path, "--log-format", "json") as server:
        with fails_with("INTERNAL"):
            server.infer('a "quoted" name', {"x": floats(POISON)})
        with pytest.raises(grpc.RpcError):
            server.channel.unary_unary(INFER)(NAME_THAT_IS_NOT_UTF8, timeout=PATIENCE)
    lines = [json.loads(line) for line in server.log().splitlines()]
    assert {line["level"] for line in lines} == {"info", "warning", "error"}
    assert all(datetime.fromisoformat(line["time"]).tzinfo for line in lines)
    assert any("quoted" in line["message"] and "poison" in line["message"] for line in lines)
    assert lines[-1]["message"] == "stopped"


def test_the_reason_for_an_exit_is_json_too(tmp_path):
    finished = run_program("serve", tmp_path / os.fsdecode(b"\xff"), "--log-format", "json")
    assert finished.returncode == 1
    assert json.loads(finished.stderr)["message"].endswith("\ufffd does not exist")


def test_malformed_messages_cannot_flood_the_log(tmp_path):
    with Served(write_model(tmp_path / "sums", sums, SUMS)) as server:
        for _ in range(200):
            with pytest.raises(grpc.RpcError):
                server.channel.unary_unary(INFER)(NAME_THAT_IS_NOT_UTF8, timeout=PATIENCE)
    assert 1 <= server.log().count("UTF-8") <= 1 + PATIENCE // 10


def test_every_part_has_one_version(tmp_path):
    with Served(write_model(tmp_path / "sums", sums, SUMS)) as server:
        version = server.client.get_server_metadata().version
        assert server.metrics().sum("lengthwise_build_info", version=version) == 1
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert lengthwise.__version__ == version
    for name in ("lengthwise", "lengthwise-client"):
        assert subprocess.check_output([program(name), "--version"], text=True).split() == [
            name,
            version,
        ]
