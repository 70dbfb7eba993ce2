"""A real editor, without a screen, set up as the manual says."""

import json
import re
import shutil
from pathlib import Path

import pytest

SESSION = """
local function await(get)
  local found
  assert(vim.wait(30000, function() found = get() return found end, 20), "timed out")
  return found
end
local seen = {}
vim.cmd.edit("net.py")
seen.diagnostic = await(function() return vim.diagnostic.get(0)[1] end)
vim.api.nvim_buf_set_lines(0, 0, 0, false, { "# Unsaved." })
await(function() return (vim.diagnostic.get(0)[1] or {}).lnum == seen.diagnostic.lnum + 1 end)
seen.hint = await(function() return vim.lsp.inlay_hint.get({ bufnr = 0 })[1] end).inlay_hint.label

vim.fn.search("+ \\\\zsmade")
vim.lsp.buf.hover()
local window = await(function() return vim.b.lsp_floating_preview end)
seen.hover = vim.api.nvim_buf_get_lines(vim.api.nvim_win_get_buf(window), 0, 1, false)[1]
vim.lsp.buf.definition()
await(function() return vim.fn.line(".") == 5 end)
seen.origin = vim.fn.getline("."):sub(vim.fn.col("."))

vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.title:find("^Fix") end })
await(function() return #vim.diagnostic.get(0) == 0 end)
seen.fixed = vim.fn.getline(5)
io.stdout:write(vim.json.encode(seen))
"""


@pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim 0.11 or later")
def test_neovim_shows_hovers_jumps_and_fixes(workspace):
    manual = (Path(__file__).parents[2] / "docs/editors.md").read_text()
    workspace.write("init.lua", re.search(r"```lua\n(.*?)```", manual, re.DOTALL)[1])
    workspace.write("session.lua", SESSION)
    workspace.write("pyproject.toml", "")
    workspace.write(
        "net.py", "import torch\n\ndef f(x: torch.Tensor):\n    é = '🙂'; made = torch.ones(3)\n    return x + made\n"
    )
    workspace.environment |= {f"XDG_{kind}_HOME": str(workspace.root / ".home") for kind in ("STATE", "DATA", "CACHE")}
    done = workspace.run("nvim", "--headless", "-n", "-i", "NONE", "-u", "init.lua", "-l", "session.lua")
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert (seen["diagnostic"]["lnum"], seen["diagnostic"]["code"]) == (3, "device-mismatch")
    assert seen["hover"].startswith("On **cpu**, decided by `torch.ones(3)`")
    assert (seen["hint"], seen["origin"]) == ("on cpu", "torch.ones(3)")
    assert seen["fixed"] == "    é = '🙂'; made = torch.ones(3, device=x.device)"
