"""pinbump schema"""

import json
from argparse import Namespace

from pinbump.matrix.keys import matrix_schema
from pinbump.util.errors import Exit


def main(args: Namespace) -> Exit:
    print(json.dumps(matrix_schema(), indent=2))
    return Exit.PASS
