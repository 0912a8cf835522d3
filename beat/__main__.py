from tasks import app

app.start(["--quiet", "beat"])
