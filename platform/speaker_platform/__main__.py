"""`python -m speaker_platform` is the `platform` command."""

from speaker_platform.cli.main import main

raise SystemExit(main())
