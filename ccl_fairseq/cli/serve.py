"""`ccl serve`, which offers a model to a browser and to LibreTranslate's clients."""

import argparse
import os

from ..errors import CCLError
from ..huggingface import require_extra
from .parser import Parser
from .translate import add_translator, open_translator


def add_flags(parser: Parser) -> None:
    parser.description = "Offer a text model to a browser, and to tools that speak LibreTranslate's protocol."
    add = parser.add_argument
    add_translator(parser)
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="listen here; any but the loopback needs an API key")
    add("--port", type=int, default=5000, metavar="N", help="0 takes a free one (default: %(default)s)")
    add("--api-key", metavar="KEY", help="the key that requests must give (default: $CCL_API_KEY, which is safer)")


def run(args: argparse.Namespace) -> None:
    require_extra("ccl serve", "server")
    from ..workflows.serve.server import Server, is_loopback

    if not (key := args.api_key or os.environ.get("CCL_API_KEY")) and not is_loopback(args.host):
        raise CCLError(f"Other machines could reach --host {args.host}; set CCL_API_KEY to a long secret.")
    if not 0 <= args.port < 2**16:
        raise CCLError("--port must be between 0 and 65535.")
    Server(open_translator(args), key).run(args.host, args.port)
