# Run as the agent. Fails if it could become root, or change what the verifier runs.
mine=(\( -writable -o -user agent \) ! -xtype c)
openings=$(
  exec 2>/dev/null
  find / /etc /logs /bin /sbin /lib -maxdepth 0 "${mine[@]}"
  find /usr /root /etc/{passwd,group,shadow,nsswitch.conf,bash.bashrc} /etc/{ld.so,python,sudoers}* "${mine[@]}"
  find /private -maxdepth 0 \( -readable -o -executable -o -user agent \)
  find / -xdev -type f -user root -perm -4000 -executable |
    grep -vxFf <(sed -E 'p; s,^/s?bin/,/usr&,' /var/lib/dpkg/info/*.list)
  sudo -n -l >/dev/null && echo sudo
)
[[ -z $openings ]] || { echo "The agent must not control: $(head -n 10 <<<"$openings")"; exit 1; }
echo 'The agent cannot change the system, enter /private or become root.'
