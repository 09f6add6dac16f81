from reefline.cli import main

raise SystemExit(main())
