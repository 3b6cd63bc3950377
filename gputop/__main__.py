import sys

from gputop.commands import main

sys.exit(main())
