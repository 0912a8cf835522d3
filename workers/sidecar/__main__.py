from workers.sidecar import main

main()
