# Runs once, as root, in the base image. A real one would often start with `apt-get install`.
mkdir -p /opt/gauge
cp gauge.sh /opt/gauge/gauge
chmod 755 /opt/gauge/gauge
ln -s /opt/gauge/gauge /bin/gauge
echo 'MILLIMETRES_PER_TICK=25' > /etc/gauge.conf
