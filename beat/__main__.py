from tasks import app

# Beat only names tasks. Loading them would cost it a third of its memory and half of its start-up.
app.conf.include = []
app.start(["--quiet", "beat"])
