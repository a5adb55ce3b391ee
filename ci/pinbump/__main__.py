from pinbump.cli import main

raise SystemExit(main())
