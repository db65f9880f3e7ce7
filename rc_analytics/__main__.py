from rc_analytics.cli import main

main()
