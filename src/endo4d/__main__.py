from endo4d.cli.main import main

raise SystemExit(main())
