"""What a random Python model may do, as templates. `random_models.py` mixes them.

In a template, `$a` and `$b` are earlier activations, `$v` is the new one, `$w` is a weight that is
reached in some way, `$k` is a number, and `_N` makes a name unique. Activations are 4 by 6.
"""

from typing import NamedTuple


class Feature(NamedTuple):
    forward: str
    init: str = ""
    top: str = ""
    change: str = ""
    """What the user does to `model` between two steps."""
    may_refuse: bool = False


F = Feature

WEIGHTS = [
    F("self.w_N", "self.w_N = weight()"),
    F("self.w_N", "self.w_N = weight().requires_grad_(False)"),
    F("self.shared"),
    F("self.tied_N", "self.tied_N = self.shared"),
    F("self.list_N[1]", "self.list_N = nn.ParameterList([weight(), weight()])"),
    F("self.dict_N['w'][0]", "self.w_N = weight()\nself.dict_N = {'w': [self.w_N]}"),
    F("self.box_N.w", "self.w_N = weight()\nself.box_N = SimpleNamespace(w=self.w_N)"),
    F("self.get_N()", "w_N = self.w_N = weight()\nself.get_N = lambda: w_N"),
    F("self.get_N()", "self.w_N = weight()\nself.get_N = partial(torch.mul, self.w_N, 1)"),
    F("W_N", "self.w_N = W_N", "W_N = weight()"),
    F("W_N", "OUTSIDE.append(W_N)", "W_N = weight()"),
    F("self.hidden_N[0]", "self.hidden_N = (weight(),)\nOUTSIDE.extend(self.hidden_N)"),
    F("getattr(self, 'w' + str(self.n_N) + '_N')", "self.w3_N = weight()\nself.n_N = 3"),
    F("next(self.parameters())"),
    F("dict(self.named_parameters())['w_N']", "self.w_N = weight()"),
    F("self.state_dict()['shared']"),
    F("self.plain_N", "self.plain_N = noise(6)", change="model.plain_N.mul_(2)"),
    F("self.plain_N", "self.plain_N = noise(6)", change="model.plain_N = noise(6)"),
    F("self.w_N", "self.w_N = weight()", change="model.w_N.data = noise(6)"),
]

NUMBERS = [
    F("0.75"),
    F("K_N", top="K_N = 0.5"),
    F("self.k_N", "self.k_N = 0.5", change="model.k_N = 1 / 2"),
    F("self.k_N", "self.k_N = self.other_N = 0.5", change="model.other_N = 2"),
    *(
        each._replace(may_refuse=True)
        for each in (
            F("K_N", top="K_N = 0.5", change="K_N = 0.25"),
            F("self.k_N", "self.k_N = 0.5", change="model.k_N = -0.5"),
            F("self.k_N", "Model.k_N = 0.5", change="Model.k_N = 2"),
            F("self.k_N", "Model.k_N = 0.5", change="model.k_N = 2"),
            F("getattr(self, 'k_N', 0.5)", change="model.k_N = 2"),
            F("K_N['a'][1]", top="K_N = {'a': [1, 0.5]}", change="K_N['a'][1] = 2"),
            F("K_N.get('a', 0.5)", top="K_N = {}", change="K_N['a'] = 2"),
            F("len(K_N)", top="K_N = {1}", change="K_N.add(2)"),
            F("[*K_N.values()][0]", top="K_N = {1: 1, 2: 2}", change="K_N[1] = K_N.pop(1)"),
            F("float(K_N[0])", top="K_N = np.ones(2)", change="K_N *= 2"),
            F("k_N()", top="def k_N(k=0.5): return k", change="k_N.__defaults__ = (2,)"),
            F("k_N()", top="def k_N(): return 0.5", change="def k_N(): return 2"),
            F("k_N()", top="k_N, set_N = cell(0.5)", change="set_N(2)"),
            F("self.c_N.k", "self.c_N = Settings()", change="model.c_N.k = 2"),
            F("self.c_N.twice", "self.c_N = Settings()", change="model.c_N.k = 2"),
            F("vars(self.c_N)['k']", "self.c_N = SimpleNamespace(k=1)", change="model.c_N.k = 2"),
            F("self.k_N.item()", "self.k_N = nn.Buffer(noise())", change="model.k_N += 1"),
            F("(2 if self.training else 1)", change="model.eval()"),
            F("random.random()"),
            F("float(np.random.rand())"),
            F("self.r_N.random()", "self.r_N = random.Random(1)"),
            F("next(self.i_N)", "self.i_N = itertools.count(1)"),
        )
    ),
]

GRADIENT_MODES = [
    F("$v = $a * $w + $b * $k"),
    F("with torch.no_grad():\n    seen = $a.float()\n$v = $a * $w"),
    F("with torch.no_grad():\n    seen = $a.contiguous()\n$v = $a + seen * $w"),
    F("with torch.no_grad():\n    t = $a * $w\n$v = t * $b"),
    F("with torch.no_grad():\n    t = $a[:, :]\n$v = t * $b"),
    F("with torch.no_grad(), torch.enable_grad():\n    $v = $a * $w"),
    F("with torch.inference_mode():\n    t = $a * $w\n$v = t.clone() * $b"),
    F("with torch.inference_mode():\n    t = $a.float()\n$v = $a * $w"),
    F("torch.set_grad_enabled(False)\nt = $a * $w\ntorch.set_grad_enabled(True)\n$v = t + $b"),
    F("$v = still_N($a, $w) * $b", top="still_N = torch.no_grad()(torch.mul)"),
    F("with torch.autocast('cpu', enabled=False), torch.no_grad():\n    t = $a * $w\n$v = t * $b"),
    F("$v = $a.detach() * $w + $b.data"),
    F("$v = $a + $w\nwith torch.no_grad():\n    $v.mul_($k)"),
    F("$v = $a + $w\n$v.data.clamp_(-0.5, 0.5)"),
    F("$v = $a + $w\n$v.detach()[1:3].add_($b[:2].detach())"),
    F("$v = $a * $w\n$v.detach_()"),
    F("$v = $a.detach().requires_grad_() * $w"),
    F("$v = $a * ($w * 0) + $b"),
    F("$v = $a + ($w * 1).sign() + ($w * 1) ** 0"),
    F(
        "self.w_N.requires_grad_(False)\nt = $a * self.w_N\nself.w_N.requires_grad_(True)\n"
        "$v = t + self.w_N",
        "self.w_N = weight()",
    ),
]

HOOKS = [
    F("$v = $a * self.shared\n$v.register_hook(lambda g: g * $k)"),
    F("$v = $a + self.shared\n$v.register_hook(torch.tanh)\n$v.register_hook(lambda g: g + 0.1)"),
    F("t = $a * self.shared\n$v = t * $b\nt.register_hook(lambda g: -g)\n$v = $v + t"),
    F("$v = ($a * self.shared).t().t()\n$v.register_hook(lambda g: g * $b.detach())"),
    F("$v = $a * self.shared\n$v.register_hook(lambda g: 3 * g)\n$v += $b"),
    F("$v = $a * self.shared\n$v.register_hook(lambda g: 3 * g).remove()"),
    F("if $a.requires_grad:\n    $a.register_hook(lambda g: g / 2)\n$v = $a * $w"),
    F(
        "$v = $a * self.shared\n$v.register_hook(lambda g: (self.g_N.add_(g.sum(0)), None)[1])",
        "self.g_N = nn.Buffer(noise(6))",
        may_refuse=True,
    ),
    F(
        "$v = $a * self.shared\n$v.register_hook(self.log_N.append)",
        "self.log_N = []",
        may_refuse=True,
    ),
    F(
        "$v = self.m_N($a)",
        "self.m_N = linear()\nself.m_N.register_forward_hook(lambda m, x, y: y * x[0])",
    ),
    F(
        "$v = self.m_N($a)",
        "self.m_N = linear()\nself.m_N.register_forward_pre_hook(lambda m, x: -x[0])",
    ),
    F("$v = self.m_N($a)", "self.m_N = nn.utils.parametrizations.weight_norm(linear())"),
    F("$v = self.m_N($a)", "self.m_N = nn.utils.spectral_norm(linear())"),
    F("$v = self.m_N($a)", "self.m_N = prune.l1_unstructured(linear(), 'weight', 0.3)"),
    *(
        F("$v = self.m_N($a)", "self.m_N = nn.Sequential(linear())", change=change, may_refuse=True)
        for change in (
            "model.m_N[0].register_forward_hook(lambda m, x, y: 2 * y)",
            "model.m_N[0].register_full_backward_pre_hook(lambda m, g: (-g[0],))",
            "model.m_N[0].bias.register_hook(torch.neg)",
            "model.m_N[0].forward = torch.sin",
            "model.m_N[0].bias.requires_grad_(False)",
            "model.m_N[0].bias = None",
            "model.m_N[0] = linear()",
            "model.m_N.append(nn.Sigmoid())",
        )
    ),
]

FUNCTIONS = [
    F("$v = Scaled.apply($a * $w, $k)"),
    F("$v = Product.apply($a, $w)"),
    F("$v = Product.apply(Scaled.apply($a, 2), $b)"),
    F("$v = torch.mul(*Pair.apply($a * $w))"),
    F("$v = Pair.apply($a * $w)[1]"),
    F("$v = Dirty.apply($a + $w)"),
    F("t = $a + $w\nDirty.apply(t[1:])\n$v = t"),
    F("with torch.no_grad():\n    t = Product.apply($a, $w)\n$v = t * $b"),
    F("$v = checkpoint(lambda t: (t * $w).sin(), $a * self.shared, use_reentrant=True)"),
    F("$v = checkpoint(lambda t: (t * $w).sin() * $b, $a, use_reentrant=False)"),
    F("$v = checkpoint(Product.apply, $a * self.shared, $b, use_reentrant=True)"),
    *(
        F(
            f"$v = checkpoint(self.m_N, $a * self.shared, use_reentrant={reentrant})",
            "self.m_N = nn.Sequential(nn.BatchNorm1d(6, 0.1), linear())",
            may_refuse=True,
        )
        for reentrant in (True, False)
    ),
    F(
        "t = $a * self.shared\n$v = torch.autograd.grad(t.sin().sum(), t, create_graph=True)[0]",
        may_refuse=True,
    ),
]

_BUFFER = "self.b_N = nn.Buffer(noise(6))"
_TWO = f"{_BUFFER}\nself.c_N = nn.Buffer(noise(6))"

STATE = [
    F("$v = self.m_N($a)", "self.m_N = nn.BatchNorm1d(6, 0.1)"),
    F("self.b_N = 0.9 * self.b_N + $a.detach().mean(0)\n$v = $a - self.b_N", _BUFFER),
    F("old = self.b_N\nself.b_N = $a.detach().mean(0)\n$v = $a * old + self.b_N", _BUFFER),
    F("self.b_N += $a.detach().mean(0)\n$v = $a + self.b_N", _BUFFER),
    F("self.b_N.data = self.b_N * 0.5 + $a.detach()[0]\n$v = $a + self.b_N", _BUFFER),
    F("self._buffers['b_N'] = self.b_N.roll(1)\n$v = $a * self.b_N", _BUFFER),
    F("self.register_buffer('b_N', self.b_N + 1)\n$v = $a * self.b_N", _BUFFER),
    F("self.b_N, self.c_N = self.c_N, self.b_N\n$v = $a * self.b_N", _TWO),
    F("self.c_N = self.b_N\nself.b_N = $a.detach()[0] * 1\n$v = $a * self.c_N", _TWO),
    F(
        "self.b_N = self.b_N + 1\n$v = $a * self.old_N",
        f"{_BUFFER}\nself.old_N = self.b_N",
        may_refuse=True,
    ),
    F(
        "self.b_N = self.b_N + 1\n$v = $a * self.c_N",
        f"{_BUFFER}\nself.c_N = self.b_N",
        may_refuse=True,
    ),
    F("self.c_N = self.b_N\nself.b_N.add_(1)\n$v = $a + self.c_N", _TWO, may_refuse=True),
    F(
        "self.b_N = self.c_N = self.b_N + 1\nself.c_N += 1\n$v = $a + self.b_N",
        _TWO,
        may_refuse=True,
    ),
    F("self.b_N = self.c_N\n$v = $a + self.b_N", _TWO, change="model.c_N += 1", may_refuse=True),
    # After an eager step, the buffer is part of that step's graph.
    F("self.b_N = $a.mean(0)\n$v = $a * self.b_N", _BUFFER, may_refuse=True),
    F(
        "self.b_N += 1\n$v = $a + self.c_N\nself.b_N = self.c_N = self.b_N * 1",
        _TWO,
        may_refuse=True,
    ),
    F("$v = $a * self.b_N", _BUFFER, change="model.b_N = noise(6)"),
    F("self.t_N = self.t_N * 0.5 + $a.detach()[1]\n$v = $a * self.t_N", "self.t_N = noise(6)"),
    F("S_N['t'] = S_N['t'] + 1\n$v = $a * S_N['t']", top="S_N = {'t': noise(6)}"),
    F("self.calls_N += 1\n$v = $a * $w", "self.calls_N = 0"),
    F("self.last_N = $a.detach()\n$v = $a * $w"),
    F("self.last_N = {'a': ($a * $w).sum(), 'name': 'a'}\n$v = $b"),
    F("self.log_N.append($a.detach().sum())\n$v = $a * $w", "self.log_N = []"),
    F(
        "if self.t_N is None:\n    self.t_N = torch.arange(6) / 6\n$v = $a * self.t_N",
        "self.t_N = None",
    ),
    F("$v = $a * ramp_N(6)", top="ramp_N = cache(lambda n: torch.arange(n) / n)"),
    *(
        each._replace(may_refuse=True)
        for each in (
            F("self.calls_N += 1\n$v = $a * min(self.calls_N, 2)", "self.calls_N = 0"),
            F("self.calls_N += 1\n$v = -$a if self.calls_N % 3 == 0 else $a", "self.calls_N = 0"),
            F("self.on_N = not self.on_N\n$v = $a * self.on_N", "self.on_N = False"),
            F("$v = $a * self.first_N\nself.first_N = False", "self.first_N = True"),
            F("self.log_N.append(1)\n$v = -$a if len(self.log_N) > 2 else $a", "self.log_N = []"),
            F("self.log_N.append($a.detach())\n$v = $a + self.log_N[0]", "self.log_N = []"),
            F("self.q_N.rotate()\n$v = $a * self.q_N[0]", "self.q_N = deque([1, 1, 1, 2])"),
            F("$v = $a + getattr(self, 't_N', 0)\nself.t_N = $a.detach()"),
            F("if not hasattr(self, 't_N'):\n    self.t_N = $a.detach()\n$v = $a + self.t_N"),
            F(
                "if not hasattr(self, 't_N'):\n    self.t_N = self.shared.data * 1\n"
                "$v = $a + self.t_N"
            ),
            F(
                "if not hasattr(self, 't_N'):\n    self.t_N = self.b_N * 2\n$v = $a + self.t_N",
                _BUFFER,
                change="model.b_N += 1",
            ),
            F("torch.manual_seed(1)\n$v = $a + torch.rand(6)"),
            F(
                "with torch.no_grad():\n    self.w_N.mul_(0.9)\n$v = $a + self.w_N",
                "self.w_N = weight()",
            ),
            F("$v = $a * self.shared\nself.shared.data = self.shared.data * 0.9"),
        )
    ),
]

ALIASING = [
    F("$v = $a * 1\n$v[:, 2:4] = $b[:, :2] * $k"),
    F("t = $a + $w\nu = t.view(2, 12)\nt.add_($b)\n$v = u.view(4, 6)"),
    F("t = $a + $w\nt.t()[1].zero_()\n$v = t"),
    F("t = $a + $w\nu = t.detach()\nt += $b\n$v = u + t"),
    F("t = $a + $w\nu = t.float()\nu.mul_(2)\n$v = t"),
    F("t = $a + $w\nu = t.data\nu[0] = 1\n$v = t + u"),
    F("u = self.b_N[:3]\nself.b_N.add_(1)\n$v = $a + u.sum()", _BUFFER),
    F("self.b_N[::2] = $a.detach()[0, :3]\n$v = $a + self.b_N", _BUFFER),
    F("t = $a + $w\nself.last_N = t.detach()\nt += 1\n$v = t"),
    F("t = $a.detach()[0] * 1\nself.b_N = t\nt += 1\n$v = $a + self.b_N", _BUFFER),
    F(
        "self.b_N.add_(1)\n$v = $a + self.v_N.sum()",
        f"{_BUFFER}\nself.v_N = self.b_N[:2]",
        may_refuse=True,
    ),
    F("$v = $a * self.v_N", "self.v_N = self.shared.detach()", may_refuse=True),
    F("self.last_N = self.b_N[:2]\nself.b_N.add_(1)\n$v = $a + self.b_N", _BUFFER, may_refuse=True),
]

STATEMENTS = [GRADIENT_MODES, HOOKS, FUNCTIONS, STATE, ALIASING]
