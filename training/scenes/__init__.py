"""A generator of small cartoon clips whose picture and sound agree or conflict."""
